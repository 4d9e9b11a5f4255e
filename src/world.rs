//! Where things are, and who is calling.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use mailbox_core::frame::{self, Ending};
use mailbox_core::{Mailbox, Message, MessageId, SessionId};
use session_core::{Cache, Caller, Identity, Machine, Peers, Roster};

use crate::failure::{Failure, Result};
use crate::output::warn;
use crate::settings::Settings;

/// How a conversation shows mail: under its header, without the gutter.
pub const PEERS: Peers = Peers {
    marker: "[end of ",
    notice: frame::NOTICE_START,
    extract: |text| {
        let passage = |found: frame::Found| {
            let cut = if matches!(found.ending, Ending::Preview | Ending::Part(_)) { " […]" } else { "" };
            Some(format!("{}\n{}{cut}", found.header?, frame::ungutter(&found.body)))
        };
        frame::find(text).into_iter().filter_map(passage).collect()
    },
};

#[derive(Clone, Debug)]
pub struct World {
    pub machine: Machine,
    pub mailbox_path: PathBuf,
}

impl World {
    pub fn from_env() -> World {
        let machine = Machine::from_env();
        World { mailbox_path: machine.folder("CCREAD_MAILBOX", ".claude/mailbox"), machine }
    }

    /// The mailbox, if there is one yet.
    pub fn mailbox(&self) -> Result<Option<Mailbox>> {
        Ok(Mailbox::open(&self.mailbox_path)?)
    }

    pub fn create_mailbox(&self) -> Result<Mailbox> {
        Ok(Mailbox::create(&self.mailbox_path)?)
    }

    pub fn cache(&self) -> Cache {
        Cache::new(&self.machine, PEERS)
    }

    pub fn settings_path(&self) -> PathBuf {
        self.machine.config_dir().join("config.toml")
    }

    pub fn settings(&self) -> Result<Settings> {
        Settings::load(&self.settings_path())
    }

    /// Every session, with progress on a terminal if the cache takes a while to build.
    pub fn roster(&self) -> Roster {
        let (started, terminal) = (Instant::now(), std::io::stderr().is_terminal());
        let slow = || terminal && started.elapsed() > Duration::from_millis(200);
        let progress = |done: u64, total: u64| {
            if slow() {
                let _ = write!(std::io::stderr(), "\rreading transcripts: {} of {} MB", done >> 20, total >> 20);
            }
        };
        let roster = Roster::load(&self.machine, &self.cache(), &progress);
        if slow() {
            let _ = write!(std::io::stderr(), "\r\x1b[K");
        }
        roster
    }

    /// The calling session, or `None` from a plain shell.
    pub fn caller(&self) -> Result<Option<Caller>> {
        match session_core::identify(&self.machine) {
            Identity::Session(caller) => Ok(Some(*caller)),
            Identity::Nobody => Ok(None),
            Identity::CannotTell { reason, candidates } => {
                let mut failure = Failure::cannot_tell(format!("cannot tell which session is calling: {reason}"));
                failure
                    .hints
                    .extend(candidates.iter().map(|caller| format!("candidate: {} ({})", caller.id, caller.agent)));
                Err(failure.hint("say which with --as ID (for ccarm, give the ID as its argument)"))
            }
        }
    }

    /// The sessions that may be calling: one, or several when that cannot be told.
    pub fn candidates(&self) -> Vec<SessionId> {
        match session_core::identify(&self.machine) {
            Identity::CannotTell { candidates, .. } => {
                candidates.iter().filter_map(|caller| caller.id.parse().ok()).collect()
            }
            Identity::Session(caller) => caller.id.parse().into_iter().collect(),
            Identity::Nobody => Vec::new(),
        }
    }

    /// The calling session, for a command that means nothing without one.
    pub fn session_caller(&self) -> Result<Caller> {
        self.caller()?.ok_or_else(|| {
            Failure::cannot_tell("this shell belongs to no agent session")
                .hint("name a session with --as ID (for ccarm, give the ID as its argument)")
        })
    }

    /// A message, by its id alone.
    pub fn message(&self, id: &MessageId) -> Result<(Mailbox, Message)> {
        if let Some(mailbox) = self.mailbox()?
            && let Some(message) = mailbox.find(id)?
        {
            return Ok((mailbox, message));
        }
        Err(Failure::no(format!("there is no message {id}")).hint("list the messages with: ccmail log"))
    }
}

/// Says what a listing could not read.
pub fn warn_skipped(roster: &Roster) {
    roster.skipped.iter().take(10).for_each(|error| warn(format!("warning: skipped {error}")));
    if roster.skipped.len() > 10 {
        warn(format!("warning: skipped {} more", roster.skipped.len() - 10));
    }
}

/// An agent session's id as a mailbox address. Both crates hold ids to the same rule.
pub fn address_of(id: &str) -> Result<SessionId> {
    Ok(id.parse()?)
}
