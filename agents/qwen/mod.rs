//! Support for Qwen Code: its sessions, transcripts, channel, hooks, policy and set-up.

mod call_hook;
mod channel;
mod discovery;
mod failures;
mod hook;
mod mode;
mod policy;
mod registry;
mod setup;
mod transcript;

use engine::addressee::{Addressee, BypassCheck, Obstacle};
use engine::autonomy::{Autonomy, FlagEffect, PowerFlag, Values};
use engine::care::launch::{Launcher, Presets, Prompt, Target};
use mailbox_core::internal::{Endpoint, Gate};
use session_core::{Agent, AgentFacts, AgentPart, Client, Machine, Session, Source};

use crate::common::{arming_by_setup, words};
use crate::qwen::mode::Mode;
use crate::qwen::policy::Policy;

pub(crate) use hook::ViaHook;

pub(crate) const AGENT: Agent = Agent(&AgentFacts {
    name: "qwen",
    title: "Qwen Code",
    command: "qwen",
    package: "@qwen-code/qwen-code",
    home: |machine| machine.folder("QWEN_HOME", ".qwen"),
    home_variable: Some(("QWEN_HOME", "")),
    set_up_file: Some("settings.json"),
    id_variable: "QWEN_CODE_SESSION_ID",
    inherited_variables: &[
        "QWEN_CODE_AGENT_ID",
        "QWEN_CODE_MESSAGING_SOCKET",
        "QWEN_CODE_MESSAGING_TOKEN",
        "QWEN_CODE_PROJECT_DIR",
        "QWEN_CODE_PROMPT_ID",
    ],
    owner_recorded_at_start: true,
    title_needle: Some("\"custom_title\""),
    question_tools: &["ask_user_question", "exit_plan_mode"],
    report_tools: &["agent", "task"],
    records_each_branch: true,
    mail_tools: &["tool_search", "skill"],
    ..AgentFacts::USUAL
});

const POWER_FLAGS: &[PowerFlag] = &[
    PowerFlag::new(&["--yolo", "-y"], Values::None, FlagEffect::Bypass),
    PowerFlag::new(&["--approval-mode"], Values::One, FlagEffect::Mode(Some("yolo"))),
    PowerFlag::new(&["--sandbox", "-s", "--safe-mode"], Values::None, FlagEffect::Limit),
    PowerFlag::new(&["--exclude-tools"], Values::Many, FlagEffect::Limit),
    PowerFlag::new(
        &["--core-tools", "--allowed-mcp-server-names", "--disable-mcp-server", "--extensions", "-e"],
        Values::Many,
        FlagEffect::Limit,
    ),
];

#[derive(Debug)]
pub(crate) struct Qwen;

impl AgentPart for Qwen {
    fn agent(&self) -> Agent {
        AGENT
    }
}

impl Addressee for Qwen {
    fn note_folders(&self) -> &'static [&'static str] {
        &[mode::NOTES]
    }

    fn gate(&self, machine: &Machine, client: Option<&Client>, bypass: BypassCheck<'_>) -> Gate {
        let mode = if matches!(bypass, BypassCheck::Assume) { Mode::Unreviewed } else { Mode::of(machine, client) };
        Policy::read(machine, client).obstacle(mode).map_or(Gate::Open, |obstacle| obstacle.gate)
    }

    fn obstacle(&self, machine: &Machine, client: Option<&Client>, _transcript: Option<&Source>) -> Option<Obstacle> {
        Policy::read(machine, client).obstacle(Mode::of(machine, client))
    }

    fn power_flags(&self) -> &'static [PowerFlag] {
        POWER_FLAGS
    }

    /// The hook records `yolo` mode at each prompt. `auto` and `auto-edit` prompt for some calls only, so their
    /// autonomy is unknown.
    fn autonomy(&self, machine: &Machine, session: &Session, at_start: &dyn Fn() -> Option<Autonomy>) -> Autonomy {
        match Mode::of(machine, session.clients.first()) {
            Mode::Prompting => Autonomy::Confined,
            Mode::Unreviewed => {
                at_start().filter(|autonomy| *autonomy == Autonomy::Unattended).unwrap_or(Autonomy::Unknown)
            }
        }
    }

    fn accepts_confined(&self, machine: &Machine, session: &Session) -> bool {
        Policy::read(machine, session.clients.first()).obstacle(Mode::Unreviewed).is_none()
    }

    fn arming(&self, _session: &Endpoint) -> String {
        arming_by_setup(AGENT)
    }
}

impl Launcher for Qwen {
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
