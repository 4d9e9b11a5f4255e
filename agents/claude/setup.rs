//! What Claude Code needs installed.

use std::path::{Path, PathBuf};

use engine::autonomy::has_chosen;
use engine::context::Context;
use engine::failure::Result;
use engine::findings::Findings;
use engine::setup::doctor::version_numbers;
use engine::setup::edit::Entry;
use engine::setup::installer::{FileState, Installer, Offer, Site, skills_in};
use engine::setup::record::Content;
use engine::wording::quote;
use session_core::Machine;

use super::{AGENT, Claude};
use crate::claude::homes::account_homes;
use crate::claude::registry::lacks_socket;
use crate::common::{allow_rules, is_wide_rule};

/// The first version that has the inbox socket.
const SOCKET_VERSION: &str = "2.1.224";
const MONITOR_FLAG: &str = "--monitor";
/// The key under which set-up records that the user chose `--monitor`.
pub(super) const MONITOR_KEY: &str = "monitor";

impl Installer for Claude {
    fn files(&self, site: &Site<'_>, accepted: Vec<Entry>) -> Vec<(PathBuf, Content)> {
        let mut entries: Vec<Entry> = allow_rules().collect();
        entries.push(
            Entry::hook("PreToolUse", &format!("{} hook claude call", quote(&site.ccmail)))
                .for_tools("Bash|Monitor|Read"),
        );
        // `on-skill-invoke` starts the monitor only if the skill is named with its plugin's prefix, `ccmail:`.
        let when = if site.taken.contains(&MONITOR_FLAG) { "always" } else { "on-skill-invoke:ccmail:arm-inbox" };
        let monitors = include_str!("files/monitors.json").replace("@WHEN@", when);
        entries.push(Entry::add("sandbox.filesystem.allowWrite", site.mailbox));
        entries.extend(accepted);
        // A plugin in the skills folder loads with no marketplace, and leaves nothing behind when it is deleted.
        let plugin = site.home.join("skills/ccmail");
        let mut files = vec![
            (plugin.join(".claude-plugin/plugin.json"), site.fill(include_str!("files/plugin.json"))),
            (plugin.join("monitors/monitors.json"), site.fill(&monitors)),
            (plugin.join("hooks/hooks.json"), site.fill(include_str!("files/hooks.json"))),
        ];
        files.extend(skills_in(&plugin.join("skills")));
        files.push((site.home.join("settings.json"), Content::Entries(entries)));
        files
    }

    /// The homes that ccmail knows, and the home of every other account that has sessions.
    fn homes(&self, machine: &Machine) -> Vec<PathBuf> {
        let (chosen, mut homes) = (AGENT.homes(machine), account_homes(machine));
        homes.retain(|home| chosen.contains(home) || home.join("projects").is_dir());
        homes
    }

    fn offers(&self) -> Vec<Offer> {
        let accept = Offer {
            explanation: "Mail to a Claude Code session in bypassPermissions mode is held, since that session could act on it with no prompt. \
                          Setting crossSessionInbound to \"accept\" delivers it, and does the same for Claude Code's own messages.",
            file: Some("settings.json"),
            entries: vec![Entry::set("crossSessionInbound", "accept")],
            ..Offer::accept_in_bypass()
        };
        let monitor = Offer {
            flag: MONITOR_FLAG,
            explanation: "Claude Code counts the monitor as a background task: while it runs, /goal is not checked, and Stop hooks see that task.",
            file: None,
            entries: vec![Entry::set(MONITOR_KEY, true)],
            is_proposed: false,
        };
        vec![accept, monitor]
    }

    fn detour(&self, context: &Context, version: &dyn Fn() -> Option<String>) -> Option<(String, String)> {
        if has_chosen(context.machine(), AGENT, MONITOR_KEY) {
            return None;
        }
        let mut finder = context.finder.clone();
        finder.only = Some(AGENT);
        let mut clients = finder.starting_with("").sessions.into_iter().flat_map(|session| session.clients);
        let cause = if let Some(client) = clients.find(|client| client.process.is_some() && lacks_socket(client)) {
            format!("the Claude Code client of {} has no inbox socket", client.session)
        } else {
            let old = version().filter(|version| version_numbers(version) < version_numbers(SOCKET_VERSION))?;
            format!("Claude Code {old} has no inbox socket")
        };
        Some((cause, format!("ccmail setup claude {MONITOR_FLAG}, or in one session: /arm-inbox")))
    }

    fn is_retired(&self, key: &str, value: &str) -> bool {
        is_wide_rule(key, value)
    }

    /// The default mailbox is inside Claude Code's home, so the home can exist even if Claude Code was never used.
    fn is_in_use(&self, home: &Path) -> bool {
        home.join("projects").exists() || home.join("settings.json").exists()
    }

    fn check(&self, _machine: &Machine, home: &Path, _files: FileState, findings: &mut Findings) -> Result<()> {
        super::doctor::check_home(findings, home)
    }

    fn note(&self) -> &'static str {
        "with no prompt, a session may send text and its project's files, read its own mail, and read this repository's sessions. \
         Your own rules still hold. Restart running sessions to arm them"
    }

    fn tested_version(&self) -> Option<&'static str> {
        Some("2.1.358")
    }
}
