//! Addresses that lead to another session: forwards and names.

use std::fs::File;
use std::time::Duration;

use crate::error::optional;
use crate::filesystem::sync_data;
use crate::{Destination, Endpoint, Envelope, Mailbox, Message, Name, Result, SessionMailbox};

/// The longest chain of forwards or moves that is followed.
pub const MAX_FORWARDS: usize = 1000;
/// The spool file that holds the id of the earlier session whose mail is forwarded to the spool's session.
const FORMERLY: &str = "formerly";
const NAMES_LOCK: &str = ".lock";
/// How long a command waits for a name to finish changing hands.
const NAMES_TIMEOUT: Duration = Duration::from_secs(10);

fn may_hold(holder: &Endpoint, name: &Name) -> bool {
    !holder.is_link() && !name.is_person()
}

#[doc(hidden)]
impl Mailbox {
    /// Forwards later mail for `old` to `new`, until `old` is resumed. The names of `old` move to `new`.
    pub fn forward(&self, old: &Endpoint, new: &Endpoint) -> Result<()> {
        let (from, to) = (self.for_session(old), self.for_session(new));
        to.in_spool(|spool| spool.replace(FORMERLY, old.as_str().as_bytes()))?;
        to.forwards().inherit_from(&from, None)?;
        self.root.replace(&from.name("forward"), new.as_str().as_bytes())?;
        let _one_at_a_time = self.lock_names()?;
        // Names move to the new id, and stay with the new id even if `old` is resumed later.
        for (name, _) in self.names()?.iter().filter(|(_, holder)| holder == old) {
            self.set_name(name, Some(new))?;
        }
        Ok(())
    }

    /// The session that mail for `session` is forwarded to. This follows one forward, and `destination` follows all.
    pub fn forward_of(&self, session: &Endpoint) -> Result<Option<Endpoint>> {
        // Ignore a forward to another host. ccmail never writes such a forward, but a sandbox could, to send other
        // sessions' mail off the machine.
        Ok(self.root.read_id(&self.for_session(session).name("forward"))?.filter(|next: &Endpoint| !next.is_link()))
    }

    /// Where mail for `session` goes now, after following every forward.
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

    /// The session that holds `@name`. No session holds `@human`, even if an earlier release stored a holder.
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

    /// Takes the exclusive lock on names, which makes checking a name's holder and taking the name one step.
    pub fn lock_names(&self) -> Result<File> {
        self.root.make_child("names")?.lock(NAMES_LOCK, NAMES_TIMEOUT)
    }

    /// Waits up to `timeout` until no name is changing hands.
    /// No name can change hands until the returned lock is dropped.
    pub fn steady_names(&self, timeout: Duration) -> Option<File> {
        self.root.child("names").and_then(|names| names.lock_shared(NAMES_LOCK, timeout)).ok()
    }

    /// The session that `message` should move to,
    /// because the name that the message was sent to has a different holder now.
    ///
    /// Mail to a name belongs to the name's current holder, until the mail may have been shown. When a name changes
    /// hands, the mail moves before the name does, so act on the result only while holding [`Mailbox::steady_names`].
    pub fn new_holder(&self, message: &Message) -> Result<Option<Endpoint>> {
        let Envelope { name, to, .. } = &message.envelope;
        let Some(name) = name else { return Ok(None) };
        if !message.status.is_withdrawable() {
            return Ok(None);
        }
        let Some(holder) = self.holder_of(name)?.filter(|holder| holder != to) else { return Ok(None) };
        let holder = self.destination(&holder)?;
        Ok((holder != self.destination(to)?).then_some(holder))
    }

    /// Moves a message that has just been sent to the new holder of its name,
    /// if the name changed hands during the send.
    pub fn follow_name(&self, message: &mut Message) -> Result<()> {
        if message.envelope.name.is_none() {
            return Ok(());
        }
        // Wait for any change of holder to finish,
        // so that this sender's next message cannot reach the new holder first.
        let _steady = self.steady_names(NAMES_TIMEOUT);
        if self.new_holder(message)?.is_some() {
            let session_mailbox = self.for_session(&message.envelope.to);
            session_mailbox.records().refresh(message)?;
            session_mailbox.moves().pass_to_holder(message)?;
            self.catch_up(message)?;
        }
        Ok(())
    }

    /// Gives `@name` to `session`. `None` frees the name.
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
            if let Some(holder) = dir.read_id(name.as_str())?
                && may_hold(&holder, &name)
            {
                names.push((name, holder));
            }
        }
        names.sort();
        Ok(names)
    }
}

/// The forward from one session, and the forwards that lead to that session.
pub struct Forwards<'a> {
    own: &'a SessionMailbox,
}

impl SessionMailbox {
    pub fn forwards(&self) -> Forwards<'_> {
        Forwards { own: self }
    }
}

impl Forwards<'_> {
    /// When the session's mail began to be forwarded. `None` if the mail is not forwarded.
    pub fn forwarded_at(&self) -> Option<crate::time::Millis> {
        self.own.root().modified(&self.own.name("forward"))
    }

    /// The sessions whose mail is forwarded to this session, the latest first.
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

    /// The session's mailbox under its present id, and then under each id from before `/clear`. Whatever was left under
    /// any of these ids belongs to this session.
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

    /// Removes the forward from a session that has been resumed.
    pub fn stop_forwarding(&self) -> Result<()> {
        self.own.root().remove(&self.own.name("forward"))
    }

    /// Prepares this session to take over mail from `old`, by copying the keys and continuing the sequence numbers.
    /// With a `name`, only the mail to that name is taken over.
    pub fn inherit_from(&self, old: &SessionMailbox, name: Option<&Name>) -> Result<()> {
        self.own.keys().inherit_from(old, name)?;
        self.own.intake().continue_sequence_of(old)
    }
}
