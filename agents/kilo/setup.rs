//! What Kilo needs installed.

use std::path::PathBuf;

use engine::setup::edit::Entry;
use engine::setup::installer::{Installer, Site};
use engine::setup::record::Content;

use super::{AGENT, Kilo};
use crate::opencode_family;

impl Installer for Kilo {
    fn files(&self, site: &Site<'_>, _accepted: Vec<Entry>) -> Vec<(PathBuf, Content)> {
        site.with_shared_skills([opencode_family::plugin(AGENT, site)])
    }

    fn note(&self) -> &'static str {
        "a session is reachable from its first prompt after a restart"
    }

    fn tested_version(&self) -> Option<&'static str> {
        Some("7.7.7")
    }
}
