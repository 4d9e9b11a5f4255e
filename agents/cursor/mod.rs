//! Support for Cursor: its transcripts and set-up.

mod setup;
mod transcript;

use engine::addressee::Addressee;
use engine::autonomy::Autonomy;
use engine::care::launch::{Launcher, Presets, Prompt, Target};
use session_core::{Agent, AgentFacts, AgentPart, Machine, Session};

use crate::common::words;

pub(crate) const AGENT: Agent = Agent(&AgentFacts {
    name: "cursor",
    title: "Cursor",
    command: "cursor-agent",
    package: "/cursor-agent/",
    home: |machine| machine.folder("CURSOR_CONFIG_DIR", ".cursor"),
    id_variable: "CURSOR_CONVERSATION_ID",
    marker_variable: Some("CURSOR_AGENT"),
    confirms: false,
    sandbox_setting: Some("additionalReadwritePaths in Cursor's sandbox.json"),
    ..AgentFacts::USUAL
});

#[derive(Debug)]
pub(crate) struct CursorAgent;

impl AgentPart for CursorAgent {
    fn agent(&self) -> Agent {
        AGENT
    }
}

impl Addressee for CursorAgent {
    /// Cursor has no known record of its permission mode, so a session is assumed to prompt. The session gets mail only
    /// from a watcher that its own model has started.
    fn autonomy(&self, _machine: &Machine, _session: &Session, _at_start: &dyn Fn() -> Option<Autonomy>) -> Autonomy {
        Autonomy::Confined
    }

    fn stays_confined(&self) -> bool {
        true
    }
}

impl Launcher for CursorAgent {
    fn arguments(&self, target: Target<'_>, prompt: Prompt<'_>, passed: &[String]) -> Vec<String> {
        let session = match target {
            Target::Existing(id) => words(["--resume", id]),
            Target::New { .. } => Vec::new(),
        };
        let prompt = match prompt {
            Prompt::None => Vec::new(),
            Prompt::Opening(text) => words(["--", text]),
            Prompt::Headless(text) => words(["--print", "--", text]),
        };
        [&session, passed, &prompt].concat()
    }

    fn presets(&self) -> Presets {
        Presets::Nothing
    }
}
