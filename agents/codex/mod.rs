//! Support for Codex: its sessions ("threads"), transcript files ("rollouts"), channel, hooks and set-up.

mod catalogue;
mod channel;
mod discovery;
mod edits;
mod hook;
mod pages;
mod prose;
mod setup;
mod successor;
mod transcript;

use engine::addressee::Addressee;
use engine::autonomy::Autonomy;
use engine::care::launch::{Launcher, Presets, Prompt, Target};
use engine::powers::driving::last_mode;
use mailbox_core::internal::Endpoint;
use session_core::{Agent, AgentFacts, AgentPart, Machine, Session, WokenBy};

use crate::common::{arming_by_setup, words};

pub(crate) use hook::ViaHook;

pub(crate) const AGENT: Agent = Agent(&AgentFacts {
    name: "codex",
    title: "Codex",
    command: "codex",
    package: "@openai/codex",
    home: |machine| machine.folder("CODEX_HOME", ".codex"),
    home_variable: Some(("CODEX_HOME", "")),
    set_up_file: Some("hooks.json"),
    id_variable: "CODEX_THREAD_ID",
    sandbox_setting: Some(
        "sandbox_workspace_write.writable_roots in Codex's config.toml, or to the profile that default_permissions names",
    ),
    question_tools: &["request_user_input"],
    sandbox_helper: Some("codex-linux-sandbox"),
    woken_by: WokenBy::Nothing,
    ..AgentFacts::USUAL
});

#[derive(Debug)]
pub(crate) struct Codex;

impl AgentPart for Codex {
    fn agent(&self) -> Agent {
        AGENT
    }
}

impl Addressee for Codex {
    /// Goes by the last permissions in the rollout. They are current, because the rollout records each change at once,
    /// and `resume` restores the recorded permissions.
    fn autonomy(&self, _machine: &Machine, session: &Session, _at_start: &dyn Fn() -> Option<Autonomy>) -> Autonomy {
        let Some(source) = session.transcript() else { return Autonomy::Unknown };
        let before_rewind = || pages::parts_before(source).0.iter().rev().find_map(|part| last_mode(&part.source));
        match last_mode(source).or_else(before_rewind).as_deref() {
            Some(transcript::UNATTENDED) => Autonomy::Unattended,
            Some(_) => Autonomy::Confined,
            None => Autonomy::Unknown,
        }
    }

    fn arming(&self, _session: &Endpoint) -> String {
        arming_by_setup(AGENT)
    }
}

impl Launcher for Codex {
    fn arguments(&self, target: Target<'_>, prompt: Prompt<'_>, passed: &[String]) -> Vec<String> {
        let session = match target {
            Target::Existing(id) => words(["resume", id]),
            Target::New { .. } => Vec::new(),
        };
        match prompt {
            Prompt::None => [&session, passed].concat(),
            Prompt::Opening(text) => [&session, passed, &words(["--", text])].concat(),
            // `exec` takes flags, such as `--sandbox`, that `exec resume` does not.
            Prompt::Headless(text) => {
                [&words(["exec"]), passed, &words(["--skip-git-repo-check"]), &session, &words(["--", text])].concat()
            }
        }
    }

    fn presets(&self) -> Presets {
        Presets::Nothing
    }
}
