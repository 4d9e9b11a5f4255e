//! What each agent needs installed.

use std::path::{Path, PathBuf};

use ccmail::failure::{Failure, Result};
use ccmail::output::quote;
use ccmail::world::World;
use serde_json::{Value, json};
use session_core::{Agent, claude};

use super::edit::Entry;
use super::ledger::Content;

const SKILLS: [(&str, &str); 2] = [
    ("arm-inbox", include_str!("../../skills/arm-inbox/SKILL.md")),
    ("working-with-other-sessions", include_str!("../../skills/working-with-other-sessions/SKILL.md")),
];

const CLAUDE_ALLOW: [&str; 8] = [
    "ccsend *",
    "ccarm",
    "ccarm --once",
    "ccmail inbox",
    "ccmail inbox --after *",
    "ccmail show *",
    "ccmail status *",
    "ccmail whoami",
];
const CLAUDE_ASK: [&str; 8] = [
    "ccsend *--as *",
    "ccsend *--as=*",
    "ccsend *--file=*",
    "ccsend *--file /*",
    "ccsend *--file .*",
    "ccsend *--file ~*",
    "ccsend *--file $*",
    "ccmail inbox *--as*",
];

/// A setting that set-up offers, and never makes unasked.
pub struct Offer {
    pub agent: Agent,
    pub flag: &'static str,
    pub explanation: &'static str,
    pub entries: Vec<Entry>,
}

pub fn offers() -> [Offer; 2] {
    [
        Offer {
            agent: Agent::Claude,
            flag: "--accept-in-bypass",
            explanation: "Mail to a Claude Code session in bypassPermissions mode is held, since that session could act on it with no prompt. \
                Setting crossSessionInbound to \"accept\" delivers it, and does the same for Claude Code's own messages.",
            entries: vec![Entry::set("crossSessionInbound", "accept")],
        },
        Offer {
            agent: Agent::Gemini,
            flag: "--gemini-idle-wake",
            explanation: "An idle Gemini CLI session gets its mail only at its next turn. Waking it needs Gemini's experimental model steering, \
                which gives the output of every background command the user's authority.",
            entries: vec![
                Entry::set("tools.shell.backgroundCompletionBehavior", "inject"),
                Entry::set("experimental.modelSteering", true),
            ],
        },
    ]
}

/// What the user should know before agreeing.
pub fn note(agent: Agent) -> &'static str {
    match agent {
        Agent::Claude => {
            "sessions may run ccsend with no prompt. Its rules cannot say \"any file but standard input\", so --file still prompts only for a \
             path that starts with / . ~ or $: a session can mail any other path, or a quoted one, unasked. Restart running sessions to arm them"
        }
        Agent::Codex => {
            "it asks you to trust the new hook at its next start. A thread is reachable from its first prompt"
        }
        Agent::Pi => "restart running sessions to arm them",
        Agent::Opencode => "a session is reachable from its first prompt after a restart",
        Agent::Gemini => "sessions may run ccsend and read their mail with no prompt. Restart running sessions",
        Agent::Copilot => {
            "it asks before ccsend, ccmail and ccarm until you approve them there. A session is reachable from its first prompt"
        }
        Agent::Cursor => {
            "it gets only the skills, and its model runs ccarm --once. This has never been run against Cursor"
        }
    }
}

/// The first executable called `name` on PATH.
pub fn on_path(name: &str) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| {
        path.is_absolute() && path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
    };
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(is_program)
}

pub fn is_installed(world: &World, agent: Agent) -> bool {
    // The default mailbox is inside Claude Code's home, so that folder alone shows nothing.
    let used = |home: &PathBuf| home.join("projects").exists() || home.join("settings.json").exists();
    on_path(agent.command()).is_some()
        || if agent == Agent::Claude {
            claude::homes(&world.machine).iter().any(used)
        } else {
            agent.home(&world.machine).is_dir()
        }
}

/// The Claude Code homes to set up: the one in use, and any other that has sessions.
pub fn claude_homes(world: &World) -> Vec<PathBuf> {
    let current = Agent::Claude.home(&world.machine);
    claude::homes(&world.machine)
        .iter()
        .filter(|home| **home == current || home.join("projects").is_dir())
        .cloned()
        .collect()
}

fn utf8(path: &Path) -> Result<&str> {
    path.to_str()
        .ok_or_else(|| Failure::no(format!("{} is not UTF-8, so no settings file can hold it", path.display())))
}

/// Where one of our binaries is. Hooks may run with another PATH, so they get the whole path. The name on PATH is
/// preferred, because a package manager keeps that one across upgrades.
fn binary(name: &str) -> Result<String> {
    let beside = std::env::current_exe()?.with_file_name(name);
    let real = beside.canonicalize().map_err(Failure::at(&beside))?;
    Ok(utf8(&on_path(name).filter(|found| found.canonicalize().is_ok_and(|found| found == real)).unwrap_or(beside))?
        .to_owned())
}

/// The files that `agent` needs. `accepted` are the entries of the offers that the user took.
pub fn files(world: &World, agent: Agent, accepted: Vec<Entry>) -> Result<Vec<(PathBuf, Content)>> {
    let (ccarm, ccmail, mailbox) = (binary("ccarm")?, binary("ccmail")?, utf8(&world.mailbox_path)?);
    // Each placeholder stands inside a JSON or JavaScript string.
    let fill = |template: &str| {
        let fields = [
            ("@CCARM@", quote(&ccarm)),
            ("@CCMAIL@", quote(&ccmail)),
            ("@CCARM_PATH@", (&ccarm).into()),
            ("@VERSION@", env!("CARGO_PKG_VERSION").into()),
        ];
        Content::Whole(fields.iter().fold(template.to_owned(), |text, (placeholder, value)| {
            let encoded = Value::from(&**value).to_string();
            text.replace(placeholder, &encoded[1..encoded.len() - 1])
        }))
    };
    let skills = |folder: &Path| {
        SKILLS.map(|(name, text)| (folder.join(name).join("SKILL.md"), Content::Whole(text.to_owned())))
    };
    let hook = |event: &str, command: String| {
        Entry::add(&format!("hooks.{event}"), json!({"hooks": [{"type": "command", "command": command}]}))
    };
    let home = agent.home(&world.machine);
    let mut files = match agent {
        Agent::Claude => {
            let rules = |key, commands: [&str; 8]| commands.map(|command| Entry::add(key, format!("Bash({command})")));
            let spool = Entry::add("permissions.allow", format!("Read(/{mailbox}/msgs/**)"));
            let mut entries =
                [&rules("permissions.allow", CLAUDE_ALLOW)[..], &[spool], &rules("permissions.ask", CLAUDE_ASK)]
                    .concat();
            entries.extend([Entry::add("sandbox.filesystem.allowWrite", mailbox)].into_iter().chain(accepted));
            // A plugin in the skills folder loads with no marketplace, and leaves nothing behind when it is deleted.
            let for_home = |home: PathBuf| {
                let plugin = home.join("skills/ccmail");
                let own = [
                    (
                        plugin.join(".claude-plugin/plugin.json"),
                        fill(include_str!("../../integrations/claude/plugin.json")),
                    ),
                    (
                        plugin.join("monitors/monitors.json"),
                        fill(include_str!("../../integrations/claude/monitors.json")),
                    ),
                    (plugin.join("hooks/hooks.json"), fill(include_str!("../../integrations/claude/hooks.json"))),
                ];
                own.into_iter()
                    .chain(skills(&plugin.join("skills")))
                    .chain([(home.join("settings.json"), Content::Entries(entries.clone()))])
            };
            return Ok(claude_homes(world).into_iter().flat_map(for_home).collect());
        }
        Agent::Codex => vec![
            (
                home.join("hooks.json"),
                Content::Entries(vec![hook("SessionStart", format!("{} --via codex", quote(&ccarm)))]),
            ),
            (
                home.join("config.toml"),
                Content::Entries(vec![Entry::add("sandbox_workspace_write.writable_roots", mailbox)]),
            ),
        ],
        Agent::Pi => vec![(home.join("extensions/ccmail.js"), fill(include_str!("../../integrations/pi/ccmail.js")))],
        Agent::Opencode => {
            vec![(home.join("plugins/ccmail.js"), fill(include_str!("../../integrations/opencode/ccmail.js")))]
        }
        Agent::Gemini => {
            let moments =
                [("SessionStart", "start"), ("BeforeAgent", "prompt"), ("AfterTool", "step"), ("AfterAgent", "stop")];
            let hooks = moments.map(|(event, moment)| hook(event, format!("{} hook gemini {moment}", quote(&ccmail))));
            vec![
                (home.join("settings.json"), Content::Entries(hooks.into_iter().chain(accepted).collect())),
                (home.join("policies/ccmail.toml"), fill(include_str!("../../integrations/gemini/policy.toml"))),
            ]
        }
        Agent::Copilot => {
            vec![(home.join("hooks/ccmail.json"), fill(include_str!("../../integrations/copilot/hooks.json")))]
        }
        Agent::Cursor => Vec::new(),
    };
    files.extend(skills(&world.machine.home.join(".agents/skills")));
    Ok(files)
}

/// The version that the live tests run. A test holds this to what they install.
pub fn tested_version(agent: Agent) -> Option<&'static str> {
    match agent {
        Agent::Claude => Some("2.1.358"),
        Agent::Codex => Some("0.177.3"),
        Agent::Pi => Some("1.10.0"),
        Agent::Opencode => Some("1.19.5"),
        Agent::Gemini => Some("0.72.0"),
        Agent::Copilot => Some("1.0.102"),
        Agent::Cursor => None,
    }
}
