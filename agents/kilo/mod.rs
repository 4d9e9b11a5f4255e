//! Support for Kilo, a fork of opencode. The shared code is in `opencode_family`.

use engine::delivering::extension::Extension;
use session_core::{Agent, AgentFacts};

use crate::opencode_family::{self, Member};

const AGENT: Agent = Agent(&AgentFacts {
    name: "kilo",
    title: "Kilo",
    command: "kilo",
    package: "@kilocode/cli",
    home: |machine| machine.xdg_folder("XDG_CONFIG_HOME", ".config").join("kilo"),
    // Kilo exports no session id, so ccmail's plugin exports this variable.
    id_variable: "CCMAIL_KILO_SESSION",
    pid_variable: Some("KILO_PID"),
    marker_variable: Some("KILO_PID"),
    ..opencode_family::FACTS
});

pub(crate) static MEMBER: Member = Member { agent: AGENT, tested_version: "7.7.7", itself: || &MEMBER };
pub(crate) static EXTENSION: Extension = opencode_family::extension(AGENT);
