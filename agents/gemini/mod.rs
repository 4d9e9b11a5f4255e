//! Gemini CLI.

mod discovery;
mod hooks;
mod message;
mod prompt;
mod replay;
mod setup;
mod transcript;

use engine::addressee::Addressee;
use engine::care::launch::{Launcher, Presets, Prompt, Target};
use session_core::{Agent, AgentFacts, AgentPart};

use crate::common::words;

pub(crate) const AGENT: Agent = Agent(&AgentFacts {
    name: "gemini",
    title: "Gemini CLI",
    command: "gemini",
    package: "@google/gemini-cli",
    home: |machine| machine.folder("GEMINI_CLI_HOME", "").join(".gemini"),
    id_variable: "GEMINI_SESSION_ID",
    marker_variable: Some("GEMINI_CLI"),
    may_inherit_id: true,
    appends: false,
    owner_recorded_at_start: true,
    subagent_tools: &["invoke_agent"],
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

impl Addressee for Gemini {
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
