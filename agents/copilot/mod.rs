//! Support for Copilot CLI: its sessions, transcripts, hooks and set-up.

mod call_hook;
mod discovery;
mod hooks;
mod setup;
mod transcript;

use engine::addressee::Addressee;
use engine::autonomy::{Autonomy, FlagEffect, PowerFlag, Values};
use engine::care::launch::{Launcher, Presets, Prompt, Target};
use engine::powers::driving::last_mode;
use session_core::{Agent, AgentFacts, AgentPart, Machine, Session};

use crate::common::words;

pub(crate) const AGENT: Agent = Agent(&AgentFacts {
    name: "copilot",
    title: "Copilot CLI",
    command: "copilot",
    package: "@github/copilot",
    home: |machine| machine.folder("COPILOT_HOME", ".copilot"),
    home_variable: Some(("COPILOT_HOME", "")),
    set_up_file: Some("hooks/ccmail.json"),
    id_variable: "COPILOT_AGENT_SESSION_ID",
    pid_variable: Some("COPILOT_LOADER_PID"),
    marker_variable: Some("COPILOT_CLI"),
    shares_process: true,
    sandbox_setting: Some("sandbox.userPolicy.filesystem.readwritePaths in Copilot's settings.json"),
    question_tools: &["ask_user"],
    proposal_tools: &["exit_plan_mode"],
    report_tools: &["task", "read_agent"],
    report_in: |result| {
        (!result.starts_with("Agent started in background") && !result.starts_with("Agent is still running"))
            .then_some(result)
    },
    holds_subagents: true,
    mail_tools: &["read_bash"],
    ..AgentFacts::USUAL
});

#[derive(Debug)]
pub(crate) struct Copilot;

impl AgentPart for Copilot {
    fn agent(&self) -> Agent {
        AGENT
    }
}

const POWER_FLAGS: &[PowerFlag] = &[
    PowerFlag::new(&["--allow-all", "--allow-all-tools", "--yolo"], Values::None, FlagEffect::Bypass),
    PowerFlag::new(&["--mode"], Values::One, FlagEffect::Mode(None)),
    PowerFlag::new(&["--plan"], Values::None, FlagEffect::Mode(None)),
    PowerFlag::new(&["--deny-tool"], Values::Many, FlagEffect::Limit),
    PowerFlag::new(
        &["--deny-url", "--available-tools", "--excluded-tools", "--secret-env-vars"],
        Values::Many,
        FlagEffect::Limit,
    ),
    PowerFlag::new(&["--agent", "--disable-mcp-server"], Values::One, FlagEffect::Limit),
    PowerFlag::new(&["--disable-builtin-mcps", "--disallow-temp-dir"], Values::None, FlagEffect::Limit),
];

impl Addressee for Copilot {
    fn power_flags(&self) -> &'static [PowerFlag] {
        POWER_FLAGS
    }

    /// The transcript records `/allow-all` at once. Turning `/allow-all` off does not prove that the session prompts,
    /// because a flag such as `--allow-tool shell` from the start stays in force.
    fn autonomy(&self, _machine: &Machine, session: &Session, at_start: &dyn Fn() -> Option<Autonomy>) -> Autonomy {
        match (session.transcript().and_then(last_mode).as_deref(), at_start()) {
            (Some(transcript::ALLOW_ALL), _) => Autonomy::Unattended,
            (Some(transcript::MANUAL), Some(Autonomy::Unattended)) | (_, None) => Autonomy::Unknown,
            (_, Some(autonomy)) => autonomy,
        }
    }
}

impl Launcher for Copilot {
    fn arguments(&self, target: Target<'_>, prompt: Prompt<'_>, passed: &[String]) -> Vec<String> {
        let session = match target {
            Target::Existing(id) => vec![format!("--resume={id}")],
            Target::New { id, title } => {
                [words(["--session-id", id]), title.map_or(Vec::new(), |title| vec![format!("--name={title}")])]
                    .concat()
            }
        };
        let prompt = match prompt {
            Prompt::None => Vec::new(),
            Prompt::Opening(text) => vec![format!("--interactive={text}")],
            Prompt::Headless(text) => words(["--silent", &format!("--prompt={text}")]),
        };
        [&session, passed, &prompt].concat()
    }

    fn presets(&self) -> Presets {
        Presets::IdAndTitle
    }
}
