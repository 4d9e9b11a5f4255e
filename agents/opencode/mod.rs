//! opencode.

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
    name: "opencode",
    title: "opencode",
    command: "opencode",
    package: "/opencode-ai/",
    home: |machine| machine.xdg_folder("XDG_CONFIG_HOME", ".config").join("opencode"),
    set_up_file: Some(opencode_family::PLUGIN_FILE),
    // opencode exports no session id. ccmail's plugin does.
    id_variable: "CCMAIL_OPENCODE_SESSION",
    pid_variable: Some("OPENCODE_PID"),
    // Its forks set `OPENCODE` too, so that one does not show whose command this is.
    marker_variable: Some("OPENCODE_PID"),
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
pub(crate) struct Opencode;

impl AgentPart for Opencode {
    fn agent(&self) -> Agent {
        AGENT
    }
}

impl CallHook for Opencode {}

impl Addressee for Opencode {
    fn power_flags(&self) -> &'static [PowerFlag] {
        opencode_family::POWER_FLAGS
    }
    fn arming(&self, _session: &SessionId) -> String {
        arming_by_setup(AGENT)
    }
}

impl Launcher for Opencode {
    fn arguments(&self, target: Target<'_>, prompt: Prompt<'_>, passed: &[String]) -> Vec<String> {
        opencode_family::arguments(target, prompt, passed)
    }

    fn presets(&self) -> Presets {
        Presets::Nothing
    }
}
