//! Support for pi: its sessions, transcripts and set-up.

mod discovery;
mod setup;
mod transcript;
mod tree;

use engine::addressee::Addressee;
use engine::autonomy::{Autonomy, FlagEffect, PowerFlag, Values};
use engine::care::launch::{Launcher, Presets, Prompt, Target};
use engine::delivering::call_hook::CallHook;
use engine::delivering::extension::Extension;
use mailbox_core::internal::Endpoint;
use session_core::{Agent, AgentFacts, AgentPart, Machine, Session, WokenBy};

use crate::common::{arming_by_setup, words};

pub(crate) const AGENT: Agent = Agent(&AgentFacts {
    name: "pi",
    title: "pi",
    command: "pi",
    package: "pi-coding-agent",
    home: |machine| machine.folder("PI_CODING_AGENT_DIR", ".pi/agent"),
    home_variable: Some(("PI_CODING_AGENT_DIR", "")),
    set_up_file: Some(setup::FILE),
    id_variable: "PI_SESSION_ID",
    marker_variable: Some("PI_CODING_AGENT"),
    may_inherit_id: true,
    title_needle: Some("\"session_info\""),
    owner_recorded_at_start: true,
    woken_by: WokenBy::Nothing,
    ..AgentFacts::USUAL
});

pub(crate) static EXTENSION: Extension = Extension { agent: AGENT, must_wait: None };

const POWER_FLAGS: &[PowerFlag] = &[
    PowerFlag::new(&["--no-tools", "-nt", "--no-builtin-tools", "-nbt"], Values::None, FlagEffect::Limit),
    PowerFlag::new(&["--no-extensions", "-ne", "--no-mcp", "--no-approve", "-na"], Values::None, FlagEffect::Limit),
    // `--extension` counts as restricting the session, because pi gets permission prompts only from an extension.
    PowerFlag::new(&["--tools", "-t", "--exclude-tools", "-xt", "--extension", "-e"], Values::One, FlagEffect::Limit),
];

#[derive(Debug)]
pub(crate) struct Pi;

impl AgentPart for Pi {
    fn agent(&self) -> Agent {
        AGENT
    }
}

impl CallHook for Pi {}

impl Addressee for Pi {
    fn power_flags(&self) -> &'static [PowerFlag] {
        POWER_FLAGS
    }

    /// pi has no permission prompts and no sandbox.
    fn autonomy(&self, _machine: &Machine, _session: &Session, _at_start: &dyn Fn() -> Option<Autonomy>) -> Autonomy {
        Autonomy::Unattended
    }

    fn arming(&self, _session: &Endpoint) -> String {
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
        // Put a space before the prompt. pi reads a leading `-` as a flag, and a leading `@` as a file even after `--`.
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
