//! Kilo, a fork of opencode.

mod setup;
mod transcript;

use engine::addressee::Addressee;
use engine::autonomy::PowerFlag;
use engine::care::launch::{Launcher, Presets, Prompt, Target};
use engine::delivering::call_hook::CallHook;
use engine::delivering::extension::Extension;
use mailbox_core::SessionId;
use session_core::{Agent, AgentFacts, AgentPart, WokenBy};

use crate::common::arming_by_setup;
use crate::opencode_family;

pub(crate) const AGENT: Agent = Agent(&AgentFacts {
    name: "kilo",
    title: "Kilo",
    command: "kilo",
    package: "@kilocode/cli",
    home: |machine| machine.xdg_folder("XDG_CONFIG_HOME", ".config").join("kilo"),
    set_up_file: Some(opencode_family::PLUGIN_FILE),
    // Kilo exports no session id. ccmail's plugin does.
    id_variable: "CCMAIL_KILO_SESSION",
    pid_variable: Some("KILO_PID"),
    marker_variable: Some("KILO_PID"),
    inherited_variables: &["OPENCODE"],
    may_inherit_id: true,
    shares_process: true,
    appends: false,
    shares_file: true,
    report_tools: &["task"],
    report_in: opencode_family::report_in,
    question_tools: &["question"],
    woken_by: WokenBy::Nothing,
    ..AgentFacts::USUAL
});

pub(crate) static EXTENSION: Extension = Extension { agent: AGENT, must_wait: Some(opencode_family::has_undone_turns) };

#[derive(Debug)]
pub(crate) struct Kilo;

impl AgentPart for Kilo {
    fn agent(&self) -> Agent {
        AGENT
    }
}

impl CallHook for Kilo {}

impl Addressee for Kilo {
    fn power_flags(&self) -> &'static [PowerFlag] {
        opencode_family::POWER_FLAGS
    }
    fn arming(&self, _session: &SessionId) -> String {
        arming_by_setup(AGENT)
    }
}

impl Launcher for Kilo {
    fn arguments(&self, target: Target<'_>, prompt: Prompt<'_>, passed: &[String]) -> Vec<String> {
        opencode_family::arguments(target, prompt, passed)
    }

    fn presets(&self) -> Presets {
        Presets::Nothing
    }
}
