//! pi.

mod discovery;
mod setup;
mod transcript;
mod tree;

use engine::addressee::Addressee;
use engine::care::launch::{Launcher, Presets, Prompt, Target};
use engine::delivering::extension::Extension;
use mailbox_core::SessionId;
use session_core::{Agent, AgentFacts, AgentPart};

use crate::common::{arming_by_setup, words};

pub(crate) const AGENT: Agent = Agent(&AgentFacts {
    name: "pi",
    title: "pi",
    command: "pi",
    package: "pi-coding-agent",
    home: |machine| machine.folder("PI_CODING_AGENT_DIR", ".pi/agent"),
    id_variable: "PI_SESSION_ID",
    marker_variable: Some("PI_CODING_AGENT"),
    may_inherit_id: true,
    title_needle: Some("\"session_info\""),
    owner_recorded_at_start: true,
    ..AgentFacts::USUAL
});

pub(crate) static EXTENSION: Extension = Extension(AGENT);

#[derive(Debug)]
pub(crate) struct Pi;

impl AgentPart for Pi {
    fn agent(&self) -> Agent {
        AGENT
    }
}

impl Addressee for Pi {
    fn arming(&self, _session: &SessionId) -> String {
        arming_by_setup(AGENT)
    }
}

impl Launcher for Pi {
    fn arguments(&self, target: Target<'_>, prompt: Prompt<'_>, passed: &[String]) -> Vec<String> {
        let session = match target {
            Target::Existing(id) => words(["--session", id]),
            Target::New { id, title } => {
                [words(["--session-id", id]), title.map_or(Vec::new(), |title| words(["--name", title]))].concat()
            }
        };
        // pi takes a leading `-` for a flag, and a leading `@` for a file even after `--`.
        let prompt = match prompt {
            Prompt::None => Vec::new(),
            Prompt::Opening(text) => words(["--", &format!(" {text}")]),
            Prompt::Headless(text) => words(["--print", &format!(" {text}")]),
        };
        [&session, passed, &prompt].concat()
    }

    fn presets(&self) -> Presets {
        Presets::IdAndTitle
    }
}
