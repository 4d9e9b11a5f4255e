//! Copilot CLI.

mod discovery;
mod hooks;
mod setup;
mod transcript;

use engine::addressee::Addressee;
use engine::care::launch::{Launcher, Presets, Prompt, Target};
use session_core::{Agent, AgentFacts, AgentPart};

use crate::common::words;

pub(crate) const AGENT: Agent = Agent(&AgentFacts {
    name: "copilot",
    title: "Copilot CLI",
    command: "copilot",
    package: "@github/copilot",
    home: |machine| machine.folder("COPILOT_HOME", ".copilot"),
    id_variable: "COPILOT_AGENT_SESSION_ID",
    pid_variable: Some("COPILOT_LOADER_PID"),
    marker_variable: Some("COPILOT_CLI"),
    shares_process: true,
    sandbox_setting: Some("sandbox.userPolicy.filesystem.readwritePaths in Copilot's settings.json"),
    question_tools: &["ask_user"],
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

impl Addressee for Copilot {}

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
