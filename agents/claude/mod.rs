//! Support for Claude Code: its sessions, transcripts, channels, hooks, set-up and care commands.

mod call_hook;
pub mod care;
mod channel;
mod discovery;
mod doctor;
mod edits;
pub mod homes;
mod inline;
mod jobs;
mod launch;
mod policy;
mod registry;
mod rules;
mod setup;
mod socket;
mod transcript;
mod wrappers;

use std::path::Path;

use engine::addressee::{Addressee, BypassCheck, Obstacle};
use engine::autonomy::{Autonomy, FlagEffect, PowerFlag, Values};
use mailbox_core::internal::{Endpoint, Gate};
use session_core::{Agent, AgentFacts, AgentPart, Client, Machine, Session, Source, WokenBy};

use crate::claude::policy::{BYPASS, Inbound, Policy};

pub(crate) use channel::{ViaMonitor, ViaSocket};

pub(crate) const AGENT: Agent = Agent(&AgentFacts {
    name: "claude",
    title: "Claude Code",
    command: "claude",
    package: "@anthropic-ai/claude-code",
    home: |machine| machine.folder("CLAUDE_CONFIG_DIR", ".claude"),
    home_variable: Some(("CLAUDE_CONFIG_DIR", "")),
    set_up_file: Some("skills/ccmail/.claude-plugin/plugin.json"),
    id_variable: "CLAUDE_CODE_SESSION_ID",
    pid_variable: Some("CLAUDE_PID"),
    marker_variable: Some("CLAUDECODE"),
    title_needle: Some("-title\""),
    sandbox_setting: Some("sandbox.filesystem.allowWrite in Claude Code's settings.json"),
    inherited_variables: &[
        "CLAUDE_CODE_CHILD_SESSION",
        "CLAUDE_CODE_ENTRYPOINT",
        "CLAUDE_CODE_SESSION_ATTENDED",
        "CLAUDE_CODE_MESSAGING_SOCKET",
        "CLAUDE_CODE_MESSAGING_TOKEN",
    ],
    has_registry: true,
    reads_root: true,
    question_tools: &["AskUserQuestion", "ExitPlanMode"],
    report_tools: &["Agent", "Task"],
    report_in: wrappers::report_in,
    records_each_branch: true,
    mail_tools: &["ToolSearch", "Skill"],
    woken_by: WokenBy::ExitOrMonitor,
    ..AgentFacts::USUAL
});

const POWER_FLAGS: &[PowerFlag] = &[
    PowerFlag::new(&["--permission-mode"], Values::One, FlagEffect::Mode(Some(BYPASS))),
    PowerFlag::new(&["--dangerously-skip-permissions"], Values::None, FlagEffect::Bypass),
    PowerFlag::new(&["--disallowedTools", "--disallowed-tools"], Values::Many, FlagEffect::Limit),
    PowerFlag::new(&["--tools"], Values::Many, FlagEffect::Limit),
    PowerFlag::new(&["--settings", "--setting-sources", "--agent", "--agents"], Values::One, FlagEffect::Limit),
    PowerFlag::new(
        &["--restricted", "--strict-mcp-config", "--safe-mode", "--disable-slash-commands", "--no-chrome"],
        Values::None,
        FlagEffect::Limit,
    ),
];

#[derive(Debug)]
pub(crate) struct Claude;

impl AgentPart for Claude {
    fn agent(&self) -> Agent {
        AGENT
    }
}

impl Addressee for Claude {
    fn note_folders(&self) -> &'static [&'static str] {
        &[policy::INBOUND_NOTES, policy::BYPASS_NOTES]
    }

    fn gate(&self, machine: &Machine, client: Option<&Client>, bypass: BypassCheck<'_>) -> Gate {
        let policy = Policy::read(machine, client);
        match (policy.inbound(), bypass) {
            (Inbound::Refuse, _) => Gate::Refuse,
            (Inbound::Hold, _) => Gate::Hold,
            (Inbound::Accept, _) => Gate::Open,
            (Inbound::Unset, BypassCheck::Read(transcript)) if policy.bypass_risk(client, transcript).is_none() => {
                Gate::Open
            }
            (Inbound::Unset, _) => Gate::AskedOnly,
        }
    }

    fn obstacle(&self, machine: &Machine, client: Option<&Client>, transcript: Option<&Source>) -> Option<Obstacle> {
        Policy::read(machine, client).obstacle(client, transcript)
    }

    fn power_flags(&self) -> &'static [PowerFlag] {
        POWER_FLAGS
    }

    fn autonomy(&self, machine: &Machine, session: &Session, _at_start: &dyn Fn() -> Option<Autonomy>) -> Autonomy {
        Policy::read(machine, session.clients.first()).autonomy(session)
    }

    /// A client that cannot bypass permissions now never will: it can switch to `bypassPermissions` only if it was
    /// started with that mode allowed.
    fn stays_confined(&self) -> bool {
        true
    }

    fn accepts_confined(&self, machine: &Machine, session: &Session) -> bool {
        Policy::read(machine, session.clients.first()).inbound() == Inbound::Accept
    }

    fn saves_transcript(&self, client: Option<&Client>) -> bool {
        policy::saves_transcript(client)
    }

    fn is_shell_output(&self, path: &Path) -> bool {
        path.extension().is_some_and(|ending| ending == "output")
            && path.parent().is_some_and(|folder| folder.ends_with("tasks"))
    }

    fn arming(&self, session: &Endpoint) -> String {
        format!(
            "in that session, run /arm-inbox, or give the Monitor tool the command: ccarm {session}. To arm every session: ccmail setup"
        )
    }

    fn foreign_id(&self, query: &str) -> Option<&'static str> {
        query.starts_with("local_").then_some("one of Claude Desktop's own ids")
    }
}
