//! What an agent's folder implements so that its sessions can be sent mail.

use std::path::Path;

use mailbox_core::internal::{Endpoint, Gate};
use session_core::{Client, Machine, Reader, Session, Source};

use crate::autonomy::{ACCEPT_KEY, Autonomy, PowerFlag, has_chosen};

/// What a send, or a hand-over, has to know of an agent. Every binary links this, so it holds nothing else.
pub trait Addressee: Reader {
    /// The user's inbound policy for a session.
    fn gate(&self, _machine: &Machine, _client: Option<&Client>, _bypass: BypassCheck<'_>) -> Gate {
        Gate::Open
    }

    /// Why that policy stops mail that the session has not asked for, if it does.
    fn obstacle(&self, _machine: &Machine, _client: Option<&Client>, _transcript: Option<&Source>) -> Option<Obstacle> {
        None
    }

    /// Its flags that decide what a session may do.
    fn power_flags(&self) -> &'static [PowerFlag] {
        &[]
    }

    /// How far `session` can go without its user. `at_start` gives what ccmail's hook has found, if that has run.
    fn autonomy(&self, _machine: &Machine, _session: &Session, at_start: &dyn Fn() -> Option<Autonomy>) -> Autonomy {
        at_start().unwrap_or(Autonomy::Unknown)
    }

    /// Whether a client that is confined stays so for as long as it runs.
    fn stays_confined(&self) -> bool {
        false
    }

    /// Whether the user lets `session` take mail from confined sessions even if it acts with no prompt.
    fn accepts_confined(&self, machine: &Machine, _session: &Session) -> bool {
        has_chosen(machine, self.agent(), ACCEPT_KEY)
    }

    /// Whether `client`, inside which this process runs, writes a transcript.
    fn saves_transcript(&self, _client: Option<&Client>) -> bool {
        true
    }

    /// Whether it gives a background command's output the user's authority. `ccarm` then prints only the notice.
    fn trusts_background_output(&self) -> bool {
        false
    }

    /// Whether `path` is where its shell tool collects a command's output, which starts no turn while that runs.
    fn is_shell_output(&self, _path: &Path) -> bool {
        false
    }

    /// How a session of it starts its watcher, in words.
    fn arming(&self, _session: &Endpoint) -> String {
        "in that session, run as a background command, and again after each wake: ccarm --once".to_owned()
    }

    /// The agent's folders in the state folder that `gc` is to sweep.
    fn note_folders(&self) -> &'static [&'static str] {
        &[]
    }

    /// What `query` is, if it is an id of this agent's that no transcript carries.
    fn foreign_id(&self, _query: &str) -> Option<&'static str> {
        None
    }
}

/// An inbound policy that stops mail, in words for the sender and the user.
#[derive(Clone, Debug)]
pub struct Obstacle {
    pub gate: Gate,
    pub why: String,
    /// What the user can do about it.
    pub lift: String,
}

impl Obstacle {
    /// What it does to mail to `session`, and why.
    pub fn effect_on(&self, session: &Endpoint) -> String {
        let verb = if self.gate == Gate::Refuse { "refuses" } else { "holds" };
        format!("{} {verb} its mail: {}", session.short(), self.why)
    }

    /// As [`Obstacle::effect_on`], with what lifts it.
    pub fn for_sender(&self, session: &Endpoint) -> String {
        format!("{}. Only its user can lift that: {}", self.effect_on(session), self.lift)
    }
}

/// How to tell whether a session may act with no permission prompt.
#[derive(Clone, Copy, Debug)]
pub enum BypassCheck<'a> {
    /// From its settings, its command line, and its transcript if it has one.
    Read(Option<&'a Source>),
    /// Take it that it may, which saves reading the transcript.
    Assume,
}
