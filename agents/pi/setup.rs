//! What pi needs installed.

use std::path::PathBuf;

use engine::setup::edit::Entry;
use engine::setup::installer::{Installer, Site};
use engine::setup::record::Content;

use super::{AGENT, Pi};

impl Installer for Pi {
    fn files(&self, site: &Site<'_>, _accepted: Vec<Entry>) -> Vec<(PathBuf, Content)> {
        site.with_shared_skills([(
            AGENT.home(site.machine).join("extensions/ccmail.js"),
            site.fill(include_str!("files/ccmail.js")),
        )])
    }

    fn note(&self) -> &'static str {
        "restart running sessions to arm them"
    }

    fn tested_version(&self) -> Option<&'static str> {
        Some("1.11.0")
    }
}
