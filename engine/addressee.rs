//! The trait that an agent's folder implements so that the agent's sessions can be sent mail.

use std::path::Path;

use mailbox_core::internal::{Endpoint, Gate};
use session_core::{Client, Machine, Reader, Session, Source};

use crate::autonomy::{ACCEPT_KEY, Autonomy, PowerFlag, has_chosen};

/// What sending or showing mail has to know about an agent. Every binary includes this trait's implementations, so put
/// anything else in another trait.
pub trait Addressee: Reader {
    /// The user's inbound policy for a session: which mail is let through to it, and which is held or refused.
    fn gate(&self, _machine: &Machine, _client: Option<&Client>, _bypass: BypassCheck<'_>) -> Gate {
        Gate::Open
    }

    /// Why the user's inbound policy stops mail that the session has not asked for.
    /// `None` if the policy allows such mail.
    fn obstacle(&self, _machine: &Machine, _client: Option<&Client>, _transcript: Option<&Source>) -> Option<Obstacle> {
        None
    }

    /// The agent's command-line flags that decide what a session may do.
    fn power_flags(&self) -> &'static [PowerFlag] {
        &[]
    }

    /// How far `session` can act without its user. `at_start` gives the answer that was recorded when the session's
    /// client started, if there is one.
    fn autonomy(&self, _machine: &Machine, _session: &Session, at_start: &dyn Fn() -> Option<Autonomy>) -> Autonomy {
        at_start().unwrap_or(Autonomy::Unknown)
    }

    /// Whether a client of this agent that prompts for permission, or is sandboxed, stays so for as long as it runs.
    fn stays_confined(&self) -> bool {
        false
    }

    /// Whether the user lets `session` take mail from sessions that prompt for permission or are sandboxed, even if
    /// `session` itself acts with no prompt.
    fn accepts_confined(&self, machine: &Machine, _session: &Session) -> bool {
        has_chosen(machine, self.agent(), ACCEPT_KEY)
    }

    /// Whether `client`, inside which this process runs, writes a transcript.
    fn saves_transcript(&self, _client: Option<&Client>) -> bool {
        true
    }

    /// Whether the agent treats a background command's output as if the user had written it. If so, `ccarm` prints only
    /// a notice that there is mail.
    fn trusts_background_output(&self) -> bool {
        false
    }

    /// Whether `path` is a file in which the agent's shell tool collects a command's output. Text written to such a
    /// file starts no turn while the command runs.
    fn is_shell_output(&self, _path: &Path) -> bool {
        false
    }

    /// Instructions that say how a session of this agent starts its watcher.
    fn arming(&self, _session: &Endpoint) -> String {
        "in that session, run as a background command, and again after each wake: ccarm --once".to_owned()
    }

    /// The agent's own folders inside the state folder, which `gc` sweeps.
    fn note_folders(&self) -> &'static [&'static str] {
        &[]
    }

    /// If `query` is an id that the agent uses but that appears in no transcript, a phrase that says what kind of id it
    /// is, such as "one of Claude Desktop's own ids".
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
    /// A sentence that says whether `session` holds or refuses its mail, and why.
    pub fn effect_on(&self, session: &Endpoint) -> String {
        let verb = if self.gate == Gate::Refuse { "refuses" } else { "holds" };
        format!("{} {verb} its mail: {}", session.short(), self.why)
    }

    /// As [`Obstacle::effect_on`], followed by how the user can lift the obstacle.
    pub fn for_sender(&self, session: &Endpoint) -> String {
        format!("{}. Only its user can lift that: {}", self.effect_on(session), self.lift)
    }
}

/// How to tell whether a session may act with no permission prompt.
#[derive(Clone, Copy, Debug)]
pub enum BypassCheck<'a> {
    /// Read the session's settings, its command line, and its transcript if there is one.
    Read(Option<&'a Source>),
    /// Assume that the session may act with no prompt, which saves reading the transcript.
    Assume,
}
