//! What pi needs installed.

use std::path::{Path, PathBuf};

use engine::failure::Result;
use engine::findings::Findings;
use engine::guarding::files::{FileRules, Restriction};
use engine::setup::edit::Entry;
use engine::setup::installer::{FileState, Installer, Site};
use engine::setup::record::Content;
use mailbox_core::text::decode;
use serde_json::Value;
use session_core::{Machine, read_small};

use super::Pi;
use crate::switches::Layers;

pub(super) const FILE: &str = "extensions/ccmail.js";
const NO_EXTENSION: &str = "turns ccmail's extension off, so no mail arrives";

impl Installer for Pi {
    fn files(&self, site: &Site<'_>, _accepted: Vec<Entry>) -> Vec<(PathBuf, Content)> {
        site.with_shared_skills([(site.home.join(FILE), site.fill(include_str!("files/ccmail.js")))])
    }

    fn check(&self, _machine: &Machine, home: &Path, _files: FileState, findings: &mut Findings) -> Result<()> {
        let (folder, ours) = (home.join("extensions"), home.join(FILE));
        let matches = |base: &Path, patterns: &str| {
            let mut rules = FileRules::default();
            rules.add_lines(base, patterns, Restriction::Deny);
            rules.on(&ours).is_some()
        };
        let is_excluded = |list: &Value| {
            let with = |sign| {
                list.as_array().into_iter().flatten().filter_map(move |entry| entry.as_str()?.strip_prefix(sign))
            };
            let names = |sign| with(sign).any(|path| home.join(path) == ours);
            let is_matched =
                with('!').any(|glob| matches(if glob.starts_with('/') { Path::new("/") } else { home }, glob));
            names('-') || (is_matched && !names('+'))
        };
        if let Some((path, _)) =
            Layers::read_strict([home.join("settings.json")]).all("extensions").find(|(_, list)| is_excluded(list))
        {
            findings.fault(format!("{} {NO_EXTENSION}", path.display()), "enable it with: pi config");
        }
        for path in [".gitignore", ".ignore", ".fdignore"].map(|name| folder.join(name)) {
            if read_small(&path).is_ok_and(|bytes| matches(&folder, &decode(&bytes))) {
                findings.fault(format!("{} {NO_EXTENSION}", path.display()), "add the line !ccmail.js");
            }
        }
        // If `extensions/` has an index file or a manifest, pi loads the whole folder as one extension.
        let has_manifest = Layers::read([folder.join("package.json")]).all("pi.extensions").next().is_some();
        let entry = ["index.ts", "index.js"].into_iter().find(|name| folder.join(name).exists());
        if let Some(name) = entry.or(has_manifest.then_some("package.json")) {
            let fix = "move that extension into a folder of its own";
            findings.fault(format!("{} {NO_EXTENSION}", folder.join(name).display()), fix);
        }
        Ok(())
    }

    fn note(&self) -> &'static str {
        "restart running sessions to arm them"
    }

    fn tested_version(&self) -> Option<&'static str> {
        Some("1.12.0")
    }
}
