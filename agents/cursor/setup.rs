//! What Cursor needs installed.

use std::path::PathBuf;

use engine::setup::edit::Entry;
use engine::setup::installer::{Installer, Offer, Site};
use engine::setup::record::Content;

use super::CursorAgent;

impl Installer for CursorAgent {
    fn files(&self, site: &Site<'_>, _accepted: Vec<Entry>) -> Vec<(PathBuf, Content)> {
        site.with_shared_skills([])
    }

    fn offers(&self) -> Vec<Offer> {
        Vec::new()
    }

    fn note(&self) -> &'static str {
        "it gets only the skills, and its model runs ccarm --once. This has never been run against Cursor"
    }
}
