//! Support for Gemini CLI: its sessions, transcripts, hooks, policy and set-up.

mod call_hook;
mod discovery;
mod hooks;
mod message;
mod plans;
mod policy;
mod prompt;
mod replay;
mod setup;
mod transcript;

use engine::addressee::Addressee;
use engine::autonomy::{FlagEffect, PowerFlag, Values};
use engine::care::launch::{Launcher, Presets, Prompt, Target};
use session_core::{Agent, AgentFacts, AgentPart};

use crate::common::words;

pub(crate) const AGENT: Agent = Agent(&AgentFacts {
    name: "gemini",
    title: "Gemini CLI",
    command: "gemini",
    package: "@google/gemini-cli",
    home: |machine| machine.folder("GEMINI_CLI_HOME", "").join(".gemini"),
    home_variable: Some(("GEMINI_CLI_HOME", ".gemini")),
    set_up_file: Some(policy::FILE),
    id_variable: "GEMINI_SESSION_ID",
    marker_variable: Some("GEMINI_CLI"),
    may_inherit_id: true,
    appends: false,
    owner_recorded_at_start: true,
    subagent_tools: &["invoke_agent"],
    report_tools: &["invoke_agent"],
    report_in: |result| Some(result.split_once("\nResult:\n")?.1),
    question_tools: &["ask_user"],
    ..AgentFacts::USUAL
});

#[derive(Debug)]
pub(crate) struct Gemini;

impl AgentPart for Gemini {
    fn agent(&self) -> Agent {
        AGENT
    }
}

const POWER_FLAGS: &[PowerFlag] = &[
    PowerFlag::new(&["--yolo", "-y", "-yi", "-yp"], Values::None, FlagEffect::Bypass),
    PowerFlag::new(&["--approval-mode"], Values::One, FlagEffect::Mode(Some("yolo"))),
    PowerFlag::new(&["--sandbox", "-s"], Values::None, FlagEffect::Limit),
    PowerFlag::new(&["--policy", "--admin-policy"], Values::One, FlagEffect::Limit),
    PowerFlag::new(&["--allowed-mcp-server-names", "--extensions", "-e"], Values::One, FlagEffect::Limit),
];

impl Addressee for Gemini {
    fn power_flags(&self) -> &'static [PowerFlag] {
        POWER_FLAGS
    }
    fn trusts_background_output(&self) -> bool {
        true
    }
}

impl Launcher for Gemini {
    fn arguments(&self, target: Target<'_>, prompt: Prompt<'_>, passed: &[String]) -> Vec<String> {
        let session = match target {
            Target::Existing(id) => words(["--resume", id]),
            Target::New { id, .. } => words(["--session-id", id]),
        };
        let prompt = match prompt {
            Prompt::None => Vec::new(),
            Prompt::Opening(text) => vec![format!("--prompt-interactive={text}")],
            Prompt::Headless(text) => vec![format!("--prompt={text}")],
        };
        [&session, passed, &prompt].concat()
    }

    fn presets(&self) -> Presets {
        Presets::Id
    }
}
