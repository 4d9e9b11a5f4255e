//! How commands talk to a link's process. A sandboxed command can only write files, so each signal is a file.

use std::path::Path;
use std::time::Duration;

use crate::arrivals::LINKS;
use crate::dir::{Dir, UPDATE};
use crate::{CallId, Host, Mailbox, Message, MessageId, Result};

/// The size limit on another host's answer to a call.
pub const MAX_ANSWER_BYTES: usize = 16 << 20;
/// The age at which a signal or answer file is deleted. By then, the command that was waiting has given up.
const LITTER_AGE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Signal {
    /// The outbox has new mail.
    Mail,
    /// A command has changed this message's record.
    Changed(MessageId),
    /// A command waits for the answer to this request.
    Call(CallId, Vec<u8>),
}

#[derive(Debug)]
pub struct Switchboard {
    dir: Dir,
}

#[doc(hidden)]
impl Mailbox {
    pub fn switchboard(&self) -> Result<Switchboard> {
        Ok(Switchboard { dir: self.root.make_child(LINKS)?.make_child("calls")? })
    }

    /// Tells the link's process that the outbox for `host` has new mail. If the signal cannot be written, the process
    /// finds the mail at its next heartbeat.
    pub fn ring_link(&self, host: &Host) {
        let _ = self.switchboard().and_then(|board| board.dir.open(&format!("{}.new.mail", host.token()), UPDATE));
    }

    /// Tells the link's process that the record of a message in an outbox has changed. If the signal cannot be written,
    /// the process finds the change when it next asks the other host about the message.
    pub(crate) fn tell_link_of(&self, message: &Message) {
        if let Some(host) = message.envelope.to.outbox_of() {
            let name = file_name(&host, message.id(), "changed");
            let _ = self.switchboard().and_then(|board| board.dir.open(&name, UPDATE));
        }
    }
}

fn file_name(host: &Host, id: &impl std::fmt::Display, ending: &str) -> String {
    format!("{}.{id}.{ending}", host.token())
}

impl Switchboard {
    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    pub fn in_place(&self) -> bool {
        self.dir.in_place()
    }

    pub fn call(&self, host: &Host, call: &CallId, request: &[u8]) -> Result<()> {
        self.dir.replace(&file_name(host, call, "call"), request).map(drop)
    }

    /// Whether the link's process has yet to take a call.
    pub fn is_untaken(&self, host: &Host, call: &CallId) -> bool {
        self.dir.stat(&file_name(host, call, "call")).is_some()
    }

    pub fn hang_up(&self, host: &Host, call: &CallId) {
        for ending in ["call", "answer"] {
            let _ = self.dir.remove(&file_name(host, call, ending));
        }
    }

    pub fn answer(&self, host: &Host, call: &CallId, answer: &[u8]) -> Result<()> {
        self.dir.replace(&file_name(host, call, "answer"), answer).map(drop)
    }

    pub fn answer_to(&self, host: &Host, call: &CallId) -> Result<Option<Vec<u8>>> {
        self.dir.read_up_to(&file_name(host, call, "answer"), MAX_ANSWER_BYTES as u64)
    }

    /// Reads and removes the signals for the hosts that `is_ours` accepts. Other processes may serve the other hosts.
    pub fn take_signals(&self, is_ours: impl Fn(&Host) -> bool) -> Result<Vec<(Host, Signal)>> {
        let read = |name: &String| {
            let [host, id, ending] = name.split('.').collect::<Vec<_>>()[..] else { return None };
            let host = Host::from_token(host).filter(&is_ours)?;
            let signal = match ending {
                "mail" => Signal::Mail,
                "changed" => Signal::Changed(id.parse().ok()?),
                "call" => Signal::Call(id.parse().ok()?, self.dir.read(name).ok()??),
                _ => return None,
            };
            self.dir.remove(name).ok().map(|()| (host, signal))
        };
        Ok(self.dir.list("")?.iter().filter_map(read).collect())
    }

    pub fn prune(&self) -> Result<()> {
        let is_litter =
            |name: &str| self.dir.modified(name).is_some_and(|at| self.dir.clock().distance(at) > LITTER_AGE);
        self.dir.list_where(is_litter)?.iter().try_for_each(|name| self.dir.remove(name))
    }
}
