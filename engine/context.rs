//! What every command is given: the list of agents, the paths to use, and the observer that receives warnings.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use log::debug;
use mailbox_core::frame::{self, Ending};
use mailbox_core::internal::{Endpoint, Message};
use mailbox_core::{Mailbox, MessageId};
use session_core::{Agent, Cache, Caller, Finder, Identity, Machine, Peers, Reader, Roster, StateEntry};

use crate::addressee::Addressee;
use crate::failure::{Failure, Hint, Result};
use crate::leases::MailboxLeases;
use crate::next_step::NextStep;
use crate::observer::{Observer, Warning};
use crate::settings::Settings;

/// Up to this many messages are faster to find one by one than in one pass over the whole mailbox.
const FEW_MESSAGES: usize = 8;

/// How to recognise mail in a transcript. Each message is extracted as its header and its original text, without the
/// prefix that a frame puts on each line.
pub const PEERS: Peers = Peers {
    marker: "[end of ",
    notice: frame::NOTICE_START,
    extract: |text| {
        let passage = |found: frame::FoundFrame| {
            let cut = if matches!(found.ending, Ending::Preview | Ending::Part(_)) { " […]" } else { "" };
            Some(format!("{}\n{}{cut}", found.header?, frame::ungutter(&found.body)))
        };
        frame::find(text).into_iter().filter_map(passage).collect()
    },
    program: "ccsend",
    sent: crate::shell::sent::mail_sent_by,
};

#[derive(Clone, Debug)]
pub struct Context {
    pub finder: Finder,
    pub mailbox_path: PathBuf,
    /// Whether this process is doing work that a sandbox may have asked for.
    /// If so, the process must write no proof for that work.
    pub acts_for_sandbox: bool,
    addressees: &'static [&'static dyn Addressee],
    observer: Arc<dyn Observer>,
}

impl Context {
    pub fn new(
        machine: Machine,
        addressees: &'static [&'static dyn Addressee],
        observer: Arc<dyn Observer>,
    ) -> Context {
        let readers = addressees.iter().map(|&addressee| addressee as &dyn Reader).collect();
        let mailbox_path = Mailbox::path_under(&machine.home);
        let finder = Finder::new(machine, readers, Arc::new(MailboxLeases(mailbox_path.clone())));
        Context { finder, mailbox_path, acts_for_sandbox: false, addressees, observer }
    }

    /// A copy of this context that is faster for a command that looks up many sessions.
    #[must_use]
    pub fn for_many_sessions(&self) -> Context {
        Context { finder: self.finder.for_many_lookups(), ..self.clone() }
    }

    pub fn machine(&self) -> &Machine {
        &self.finder.machine
    }

    pub fn addressees(&self) -> impl Iterator<Item = &'static dyn Addressee> + use<> {
        self.addressees.iter().copied()
    }

    pub fn addressee(&self, agent: Agent) -> Option<&'static dyn Addressee> {
        self.addressees().find(|addressee| addressee.agent() == agent)
    }

    pub fn warn(&self, warning: Warning) {
        if let Warning::Recovered(failure) = &warning {
            debug!("recovered: {}", failure.message);
        }
        self.observer.warn(warning);
    }

    /// The hints of `failure` as text, leaving out the hints that are about this machine's own files.
    pub fn advice(&self, failure: &Failure) -> Vec<String> {
        let advice = failure.hints.iter().filter(|hint| matches!(hint, Hint::Text(_) | Hint::Next(..)));
        advice.map(|hint| self.observer.word(hint)).collect()
    }

    /// The file to which watchers and hooks log their decisions, if `CCMAIL_LOG` turns logging on.
    pub fn trace_path(&self) -> PathBuf {
        self.machine().state_path(StateEntry::Trace)
    }

    /// The command line of the `agent` client inside which this process runs.
    pub fn client_arguments(&self, agent: Agent) -> Option<Vec<String>> {
        session_core::process::arguments(self.finder.nearest_process(agent)?.pid)
    }

    /// The mailbox, if there is one yet.
    pub fn mailbox(&self) -> Result<Option<Mailbox>> {
        Ok(Mailbox::open_existing(&self.mailbox_path)?)
    }

    pub fn create_mailbox(&self) -> Result<Mailbox> {
        Ok(Mailbox::open(&self.mailbox_path)?)
    }

    pub fn cache(&self) -> Cache {
        Cache::new(self.machine(), PEERS)
    }

    pub fn settings_path(&self) -> PathBuf {
        self.machine().config_dir().join("config.toml")
    }

    pub fn settings(&self) -> Result<Settings> {
        Settings::load(&self.settings_path())
    }

    /// Every session, with the details from its transcript. The observer is told of progress, and of unreadable files.
    pub fn roster(&self) -> Roster {
        let started = Instant::now();
        let is_slow = || started.elapsed() > Duration::from_millis(200);
        let roster = self.finder.roster(&self.cache(), &|done, total| {
            if is_slow() {
                self.observer.show_progress(done, total);
            }
        });
        if is_slow() {
            self.observer.end_progress();
        }
        self.warn_of_skipped(&roster);
        roster
    }

    /// Warns of the files that the search for `roster`'s sessions could not read.
    pub fn warn_of_skipped(&self, roster: &Roster) {
        let (named, others) = roster.skipped.split_at(roster.skipped.len().min(10));
        for error in named {
            self.warn(Warning::Problem(format!("skipped {error}")));
        }
        if !others.is_empty() {
            self.warn(Warning::Problem(format!("skipped {} more", others.len())));
        }
    }

    /// The calling session, or `None` from a plain shell.
    pub fn caller(&self) -> Result<Option<Caller>> {
        match session_core::identify(&self.finder) {
            Identity::Session(caller) => Ok(Some(*caller)),
            Identity::Nobody => Ok(None),
            Identity::CannotTell { reason, candidates } => {
                Err(Failure::cannot_tell(format!("cannot tell which session is calling: {reason}"))
                    .hints(candidates.iter().map(|caller| format!("candidate: {} ({})", caller.id, caller.agent)))
                    .hint("say which with --as ID (for ccarm, give the ID as its argument)"))
            }
        }
    }

    /// Whether an agent may be reading what this command prints.
    pub fn may_be_agent(&self) -> bool {
        !matches!(session_core::identify(&self.finder), Identity::Nobody)
    }

    /// The sessions that may be calling: usually one, several if the caller is ambiguous, and none from a plain shell.
    pub fn candidates(&self) -> Vec<Endpoint> {
        match session_core::identify(&self.finder) {
            Identity::CannotTell { candidates, .. } => {
                candidates.iter().filter_map(|caller| caller.id.parse().ok()).collect()
            }
            Identity::Session(caller) => caller.id.parse().into_iter().collect(),
            Identity::Nobody => Vec::new(),
        }
    }

    /// The calling session, for a command that needs one. A plain shell is an error.
    pub fn session_caller(&self) -> Result<Caller> {
        self.caller()?.ok_or_else(|| {
            Failure::cannot_tell("this shell belongs to no agent session")
                .hint("name a session with --as ID (for ccarm, give the ID as its argument)")
        })
    }

    /// Finds a message by its id alone, without knowing its recipient.
    pub fn message(&self, id: &MessageId) -> Result<(Mailbox, Message)> {
        let mailbox = self.mailbox()?;
        let message = mailbox.as_ref().map(|mailbox| mailbox.find(id)).transpose()?.flatten();
        found(id, mailbox.zip(message))
    }

    /// As [`Context::message`] for each of `ids`. Many ids are all found in one pass over the mailbox.
    pub fn messages(&self, ids: &[MessageId]) -> Result<Vec<Result<(Mailbox, Message)>>> {
        let mailbox = match self.mailbox()? {
            Some(mailbox) if ids.len() > FEW_MESSAGES => mailbox,
            _ => return Ok(ids.iter().map(|id| self.message(id)).collect()),
        };
        let all = mailbox.find_all(&ids.iter().cloned().collect())?;
        Ok(ids.iter().map(|id| found(id, all.get(id).map(|message| (mailbox.clone(), message.clone())))).collect())
    }
}

/// Turns the outcome of a search for message `id` into a result, and follows the message if it has moved.
fn found(id: &MessageId, outcome: Option<(Mailbox, Message)>) -> Result<(Mailbox, Message)> {
    let missing =
        || Failure::no(format!("there is no message {id}")).next("list the messages with", NextStep::ListMessages);
    let (mailbox, mut message) = outcome.ok_or_else(missing)?;
    // Finishing a move needs a write. If the write fails, the message is still reported, under its old recipient.
    let _ = mailbox.catch_up(&mut message);
    Ok((mailbox, message))
}

/// An agent session's id as an `Endpoint`. `session-core` and `mailbox-core` have the same rule for a valid id.
pub fn address_of(id: &str) -> Result<Endpoint> {
    Ok(id.parse()?)
}

/// Whether a command makes its changes, or only works out what they would be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Apply,
    DryRun,
}
