//! Support for opencode. The code that opencode shares with its forks is in `opencode_family`.

use engine::delivering::extension::Extension;
use session_core::{Agent, AgentFacts};

use crate::opencode_family::{self, Member};

const AGENT: Agent = Agent(&AgentFacts {
    name: "opencode",
    title: "opencode",
    command: "opencode",
    package: "/opencode-ai/",
    home: |machine| machine.xdg_folder("XDG_CONFIG_HOME", ".config").join("opencode"),
    // opencode exports no session id, so ccmail's plugin exports this variable.
    id_variable: "CCMAIL_OPENCODE_SESSION",
    pid_variable: Some("OPENCODE_PID"),
    // `OPENCODE` does not show that a command runs under opencode, because opencode's forks set that variable too.
    marker_variable: Some("OPENCODE_PID"),
    ..opencode_family::FACTS
});

pub(crate) static MEMBER: Member = Member { agent: AGENT, tested_version: "1.19.5", itself: || &MEMBER };
pub(crate) static EXTENSION: Extension = opencode_family::extension(AGENT);
