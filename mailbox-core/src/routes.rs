//! Addresses that lead to another session: forwards and names.

use std::fs::File;
use std::time::Duration;

use crate::error::optional;
use crate::filesystem::sync_data;
use crate::{Destination, Endpoint, Envelope, Mailbox, Message, Name, Result, SessionMailbox};

/// The longest chain of forwards or moves that is followed.
pub const MAX_FORWARDS: usize = 1000;
/// In a session's spool folder: the session whose mail is forwarded to it.
const FORMERLY: &str = "formerly";
const NAMES_LOCK: &str = ".lock";
/// How long a command waits for a name to finish changing hands.
const NAMES_TIMEOUT: Duration = Duration::from_secs(10);

fn may_hold(holder: &Endpoint, name: &Name) -> bool {
    !holder.is_link() && !name.is_person()
}

#[doc(hidden)]
impl Mailbox {
    /// Sends `old`'s later mail to `new`, until `old` is resumed.
    pub fn forward(&self, old: &Endpoint, new: &Endpoint) -> Result<()> {
        let (from, to) = (self.for_session(old), self.for_session(new));
        to.in_spool(|spool| spool.replace(FORMERLY, old.as_str().as_bytes()))?;
        to.forwards().inherit_from(&from, None)?;
        self.root.replace(&from.name("forward"), new.as_str().as_bytes())?;
        let _one_at_a_time = self.lock_names()?;
        // A name stays with the conversation that goes on, even if `old` is resumed later.
        for (name, _) in self.names()?.iter().filter(|(_, holder)| holder == old) {
            self.set_name(name, Some(new))?;
        }
        Ok(())
    }

    /// The session that `session`'s mail is forwarded to, which may forward it again.
    pub fn forward_of(&self, session: &Endpoint) -> Result<Option<Endpoint>> {
        // No route leads to another host. Only a sandbox would write one, to have others' mail carried there.
        Ok(self.root.read_id(&self.for_session(session).name("forward"))?.filter(|next: &Endpoint| !next.is_link()))
    }

    /// Where mail for `session` goes today.
    pub fn destination(&self, session: &Endpoint) -> Result<Endpoint> {
        let mut current = session.clone();
        for _ in 0..MAX_FORWARDS {
            match self.forward_of(&current)? {
                Some(next) if next != *session => current = next,
                _ => break,
            }
        }
        Ok(current)
    }

    /// The session that holds `@name`. None holds `@human`, whatever an earlier release has stored.
    pub fn holder_of(&self, name: &Name) -> Result<Option<Endpoint>> {
        let Some(names) = optional(self.root.child("names"))? else { return Ok(None) };
        Ok(names.read_id(name.as_str())?.filter(|holder| may_hold(holder, name)))
    }

    /// Who gets mail to `@name`: the person for `@human`, and otherwise the name's holder.
    pub fn look_up(&self, name: &Name) -> Result<Option<Destination>> {
        let (addressed, name) =
            if name.is_person() { (Some(Endpoint::Person), None) } else { (self.holder_of(name)?, Some(name.clone())) };
        addressed.map(|addressed| Ok(Destination { to: self.destination(&addressed)?, addressed, name })).transpose()
    }

    /// Makes "see who holds it, then take it" one step.
    pub fn lock_names(&self) -> Result<File> {
        self.root.make_child("names")?.lock(NAMES_LOCK, NAMES_TIMEOUT)
    }

    /// Waits up to `timeout` until no name is changing hands, and keeps it so while the result lives.
    pub fn steady_names(&self, timeout: Duration) -> Option<File> {
        self.root.child("names").and_then(|names| names.lock_shared(NAMES_LOCK, timeout)).ok()
    }

    /// The session that holds the name that `message` was sent to, if that is not the one that has the message.
    ///
    /// Mail to a name belongs to whoever holds the name, until a channel has had it. A name's mail moves before the name
    /// does, so the answer is acted on only under [`Mailbox::steady_names`].
    pub fn new_holder(&self, message: &Message) -> Result<Option<Endpoint>> {
        let Envelope { name, to, .. } = &message.envelope;
        let Some(name) = name.as_ref().filter(|_| message.status.is_withdrawable()) else { return Ok(None) };
        let Some(holder) = self.holder_of(name)?.filter(|holder| holder != to) else { return Ok(None) };
        let holder = self.destination(&holder)?;
        Ok((holder != self.destination(to)?).then_some(holder))
    }

    /// Takes a message that has just been sent after its name, if that changed hands during the send.
    pub fn follow_name(&self, message: &mut Message) -> Result<()> {
        if message.envelope.name.is_none() {
            return Ok(());
        }
        // Waiting here keeps this sender's next message from reaching the new holder first.
        let _steady = self.steady_names(NAMES_TIMEOUT);
        if self.new_holder(message)?.is_some() {
            let session_mailbox = self.for_session(&message.envelope.to);
            session_mailbox.records().refresh(message)?;
            session_mailbox.moves().pass_to_holder(message)?;
            self.catch_up(message)?;
        }
        Ok(())
    }

    /// Gives `@name` to `session`, or frees it.
    pub fn set_name(&self, name: &Name, session: Option<&Endpoint>) -> Result<()> {
        let names = self.root.make_child("names")?;
        match session {
            Some(session) => drop(names.replace_with(name.as_str(), session.as_str().as_bytes(), sync_data)?),
            None => names.remove(name.as_str())?,
        }
        names.sync()
    }

    /// Every name, with its holder.
    pub fn names(&self) -> Result<Vec<(Name, Endpoint)>> {
        let Some(dir) = optional(self.root.child("names"))? else { return Ok(Vec::new()) };
        let mut names = Vec::new();
        for name in dir.list("")?.iter().filter_map(|name| name.parse::<Name>().ok()) {
            names.extend(
                dir.read_id(name.as_str())?.filter(|holder| may_hold(holder, &name)).map(|holder| (name, holder)),
            );
        }
        names.sort();
        Ok(names)
    }
}

/// The forward from one session, and the forwards that lead to it.
pub struct Forwards<'a> {
    own: &'a SessionMailbox,
}

impl SessionMailbox {
    pub fn forwards(&self) -> Forwards<'_> {
        Forwards { own: self }
    }
}

impl Forwards<'_> {
    /// When its mail began to be forwarded, if it is.
    pub fn forwarded_at(&self) -> Option<crate::time::Millis> {
        self.own.root().modified(&self.own.name("forward"))
    }

    /// The sessions whose mail is forwarded to this one, the latest first.
    pub fn predecessors(&self) -> Result<Vec<Endpoint>> {
        let (mut chain, mut next) = (Vec::new(), self.predecessor()?);
        while let Some(old) =
            next.filter(|old| *old != self.own.session && !chain.contains(old) && chain.len() < MAX_FORWARDS)
        {
            next = self.own.mailbox.for_session(&old).forwards().predecessor()?;
            chain.push(old);
        }
        Ok(chain)
    }

    /// Its present id, and then those from before `/clear`. Whatever was left under any of them is this session's.
    pub fn own_ids(&self) -> Vec<SessionMailbox> {
        let earlier = self.predecessors().unwrap_or_default();
        std::iter::once(self.own.clone()).chain(earlier.iter().map(|old| self.own.mailbox.for_session(old))).collect()
    }

    fn predecessor(&self) -> Result<Option<Endpoint>> {
        let Some(old) = self.own.spool()?.map(|spool| spool.read_id(FORMERLY)).transpose()?.flatten() else {
            return Ok(None);
        };
        Ok((self.own.mailbox.forward_of(&old)?.as_ref() == Some(&self.own.session)).then_some(old))
    }

    /// Takes back the forward of a session that has been resumed.
    pub fn stop_forwarding(&self) -> Result<()> {
        self.own.root().remove(&self.own.name("forward"))
    }

    /// Prepares to be sent the mail that went to `old`: all of it, or that to one `name`.
    pub fn inherit_from(&self, old: &SessionMailbox, name: Option<&Name>) -> Result<()> {
        self.own.keys().inherit_from(old, name)?;
        self.own.intake().continue_sequence_of(old)
    }
}
