//! What opencode needs installed.

use std::path::{Path, PathBuf};

use engine::failure::Result;
use engine::findings::Findings;
use engine::setup::edit::Entry;
use engine::setup::installer::{FileState, Installer, Site};
use engine::setup::record::Content;
use session_core::Machine;

use super::{AGENT, Opencode};
use crate::opencode_family;

impl Installer for Opencode {
    fn files(&self, site: &Site<'_>, _accepted: Vec<Entry>) -> Vec<(PathBuf, Content)> {
        site.with_shared_skills([opencode_family::plugin(AGENT, site)])
    }

    fn check(&self, _machine: &Machine, _home: &Path, _files: FileState, findings: &mut Findings) -> Result<()> {
        opencode_family::check_switches(AGENT, findings);
        Ok(())
    }

    fn note(&self) -> &'static str {
        "a session is reachable from its first prompt after a restart"
    }

    fn tested_version(&self) -> Option<&'static str> {
        Some("1.19.5")
    }
}
