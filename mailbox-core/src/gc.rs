//! Pruning old messages and leftover files. Nothing here deletes a message whose state is not final.

use std::collections::HashMap;
use std::time::Duration;

use crate::attachment::owner_of;
use crate::copies::ADDRESSED;
use crate::dir::Dir;
use crate::lease::ARMING;
use crate::send::TALLY;
use crate::subscriptions::SUBSCRIPTIONS;
use crate::{Adoption, Awaited, Drain, Endpoint, Mailbox, MessageId, Presence, ReaderId, Result, SessionMailbox};

/// How long a file that belongs to no message is kept, since the process that wrote the file may still be running.
const LITTER_AGE: Duration = Duration::from_secs(3600);
/// How long three things are kept: a message whose sending host has not learned the final state, the note that a
/// session was a recipient of a withdrawn message (`.addressed`), and an unused bookmark of `ccread --new`.
const LONG_AGE: Duration = Duration::from_secs(90 * 86_400);
const PRUNE_EVERY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pruned {
    pub messages: u64,
    pub bytes: u64,
    /// How many messages were kept because they are undelivered.
    pub waiting: u64,
}

/// Says whether a session may run again, and so may still need what the mailbox keeps for the session.
pub type MayReturn = Box<dyn Fn(&Endpoint) -> bool>;

/// One pruning of the whole mailbox, done one session at a time.
///
/// Pruning visits each session twice: first to delete the inflight files whose messages are all final, and then to
/// delete messages. The first visit renames files, so the listing that the second relies on is taken in between.
pub struct Pruning {
    mailbox: Mailbox,
    keep: Duration,
    mode: PruningMode,
    may_return: MayReturn,
    to_release: Vec<Endpoint>,
    to_prune: Vec<Endpoint>,
    has_name_keys_left: bool,
    /// For each message, how many sessions' spools have the body. This shows whether an idempotency key is still
    /// needed. Counted only when a key is first found in a folder that lacks the key's message.
    spooled: Option<HashMap<MessageId, u32>>,
    pub total: Pruned,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PruningMode {
    Delete,
    Count,
}

impl Pruning {
    /// Prepares to delete the messages whose state last changed at least `keep` ago.
    pub fn start(mailbox: &Mailbox, keep: Duration, may_return: MayReturn) -> Result<Pruning> {
        mailbox.prune_litter()?;
        let to_release = mailbox.sessions_with_lines()?.into_iter().collect();
        Ok(Pruning { mode: PruningMode::Delete, to_release, ..Pruning::dry_run(mailbox, keep, may_return)? })
    }

    /// Prepares to count what `start` would delete, without deleting anything.
    pub fn dry_run(mailbox: &Mailbox, keep: Duration, may_return: MayReturn) -> Result<Pruning> {
        Ok(Pruning {
            to_prune: mailbox.sessions()?.into_iter().collect(),
            mailbox: mailbox.surveyed()?,
            keep,
            mode: PruningMode::Count,
            may_return,
            to_release: Vec::new(),
            has_name_keys_left: true,
            spooled: None,
            total: Pruned::default(),
        })
    }

    /// Visits one session. `None` means that pruning is finished. An error concerns only the one session.
    pub fn step(&mut self) -> Option<Result<()>> {
        if let Some(session) = self.to_release.pop() {
            let released = self.mailbox.for_session(&session).release_finished();
            if self.to_release.is_empty()
                && let Ok(mailbox) = self.mailbox.surveyed()
            {
                self.mailbox = mailbox;
            }
            return Some(released);
        }
        match self.to_prune.pop() {
            Some(session) => Some(self.prune(&self.mailbox.for_session(&session))),
            None if self.has_name_keys_left => {
                self.has_name_keys_left = false;
                Some(self.prune_name_keys())
            }
            None => None,
        }
    }

    fn litter_age(&self) -> Duration {
        self.keep.max(LITTER_AGE)
    }

    fn delete(&mut self, folder: &Dir, name: &str) -> Result<()> {
        self.total.bytes += folder.stat(name).map_or(0, |stat| stat.st_size as u64);
        if self.mode == PruningMode::Delete { folder.remove(name) } else { Ok(()) }
    }

    /// Deletes a session's messages whose last state is old enough.
    /// If no mail is left, also deletes the session's own files.
    fn prune(&mut self, session_mailbox: &SessionMailbox) -> Result<()> {
        let may_tidy = self.mode == PruningMode::Delete && session_mailbox.is_unwatched()?;
        // List the spool before reading the inbox lines, so that mail which arrives in between is left alone.
        let spool = session_mailbox.spool()?;
        let mut names = spool.as_ref().map(|spool| spool.list("")).transpose()?.unwrap_or_default();
        // Keep every message that still has an inbox line. A line with no record would be delivered again.
        let with_lines = session_mailbox
            .inbox()
            .visit_lines(|_| true, |message| self.total.waiting += u64::from(!message.status.is_final()))?;
        let Some(spool) = spool else { return Ok(()) };
        let (mut kept, litter_age) = (!with_lines.is_empty(), self.litter_age());
        let mut attached = HashMap::<MessageId, Vec<String>>::new();
        for name in std::mem::take(&mut names) {
            match owner_of(&name) {
                Some(id) => attached.entry(id).or_default().push(name),
                None => names.push(name),
            }
        }
        // Handle the keys last, because a key is deleted only after the key's message.
        names.sort_by_key(|name| name.ends_with(".key"));
        for name in names {
            let (stem, ending) = name.rsplit_once('.').unwrap_or((&name, ""));
            let id = stem.parse::<MessageId>().ok();
            let stale = match (&id, ending) {
                (Some(id), _) if with_lines.contains(id) => false,
                (Some(id), "log") => {
                    older(&spool, &name, self.keep) && self.release_if_unneeded(session_mailbox, &spool, id)?
                }
                // A body that has a record is deleted with the record. A body with neither a record nor an inbox line
                // was left by a sender that died before the commit.
                (Some(id), "md") if spool.stat(&format!("{id}.log")).is_none() => older(&spool, &name, litter_age),
                (Some(_), "md") => continue,
                (Some(_), "key") => self.is_key_stale(&spool, &name)?,
                (Some(_), "asking") => older(&spool, &name, litter_age) && !spool.is_locked(&name),
                (Some(_), ADDRESSED) if older(&spool, &name, LONG_AGE) => true,
                (_, "read") => older(&spool, &name, LONG_AGE),
                (Some(_), "damaged") | (_, "rate" | "awaits") => older(&spool, &name, litter_age),
                _ if name.starts_with(".tmp.") => older(&spool, &name, LITTER_AGE),
                _ => continue,
            };
            if !stale {
                kept |= spool.stat(&name).is_some();
                continue;
            }
            if ending == "log" {
                self.total.messages += 1;
                // Delete the body first. A process that still has the message in memory detects
                // pruning by the missing body.
                self.delete(&spool, &format!("{stem}.md"))?;
            }
            self.delete(&spool, &name)?;
            if let (Some(id), "log" | "md") = (id, ending) {
                for name in attached.remove(&id).unwrap_or_default() {
                    self.delete(&spool, &name)?;
                }
                if let Some(count) = self.spooled.as_mut().and_then(|spooled| spooled.get_mut(&id)) {
                    *count = count.saturating_sub(1);
                }
            }
        }
        // Delete attachments that have no message. A crash can leave such files, as can pruning by an older release
        // that does not know about attachments.
        for (id, files) in attached {
            let is_orphan = !with_lines.contains(&id) && spool.stat(&format!("{id}.md")).is_none();
            if is_orphan && files.iter().all(|name| older(&spool, name, LITTER_AGE)) {
                for name in &files {
                    self.delete(&spool, name)?;
                }
            } else {
                kept = true;
            }
        }
        if !may_tidy || kept || self.has_belongings(session_mailbox)? {
            return Ok(());
        }
        session_mailbox.forget(&spool, litter_age)
    }

    fn prune_name_keys(&mut self) -> Result<()> {
        let Some(folder) = self.mailbox.name_keys()? else { return Ok(()) };
        for name in folder.list_ending(".key")? {
            if self.is_key_stale(&folder, &name)? {
                self.delete(&folder, &name)?;
            }
        }
        // A killed sender leaves its lock file behind.
        // Only the holder of a lock may delete the file, so take the lock first.
        for name in folder.list_ending(".lock")?.iter().filter(|name| older(&folder, name, LITTER_AGE)) {
            if let Ok(_lock) = folder.lock(name, Duration::ZERO) {
                self.delete(&folder, name)?;
            }
        }
        Ok(())
    }

    /// Whether a key's file can be deleted. A key lasts as long as the key's message,
    /// which may be in any session's folder.
    fn is_key_stale(&mut self, folder: &Dir, name: &str) -> Result<bool> {
        if !older(folder, name, self.litter_age()) {
            return Ok(false);
        }
        let Some(id) = folder.read_id::<MessageId>(name)? else { return Ok(true) };
        if folder.stat(&format!("{id}.md")).is_some() {
            return Ok(false);
        }
        let spooled = match &mut self.spooled {
            Some(spooled) => spooled,
            uncounted => uncounted.insert(self.mailbox.count_spooled()?),
        };
        Ok(spooled.get(&id).is_none_or(|&count| count == 0))
    }

    /// Says whether a message that has no inbox line can be deleted. If so, also removes the sender's request for a
    /// notice about the message and, if the message arrived, the note that this session was a recipient (`.addressed`).
    fn release_if_unneeded(&self, session_mailbox: &SessionMailbox, spool: &Dir, id: &MessageId) -> Result<bool> {
        let Some(message) = session_mailbox.records().read(id)? else { return Ok(true) };
        let is_unreported = self.mailbox.is_open_arrival(&message) && !older(spool, &format!("{id}.log"), LONG_AGE);
        let is_awaited = || self.mailbox.is_awaited(&message) || spool.is_locked(&format!("{id}.md"));
        if !message.status.is_final() || is_unreported || is_awaited() {
            return Ok(false);
        }
        let (envelope, status) = (&message.envelope, &message.status);
        if status.moved_to.is_some() {
            return Ok(true);
        }
        let (has_arrived, applies) = (status.has_arrived(), self.mode == PruningMode::Delete);
        if envelope.from.agent.is_some()
            && let Some(sender) = &envelope.from.id
        {
            let sender = self.mailbox.for_session(&self.mailbox.destination(sender)?);
            let is_open_question = envelope.awaited == Some(Awaited::Answer) && status.answer.is_none();
            // The sender has yet to get an answer, or has yet to be told that the message never arrived.
            let is_needed = if has_arrived { is_open_question } else { sender.subscriptions().has(id) };
            if is_needed && (self.may_return)(sender.session()) {
                return Ok(false);
            }
            if applies {
                sender.subscriptions().end_under_all_ids(id)?;
            }
        }
        if has_arrived
            && applies
            && let Some(shared) = envelope.shared_id()
        {
            spool.remove(&format!("{shared}.{ADDRESSED}"))?;
        }
        Ok(true)
    }

    /// Whether the session may run again, and would then need its forward, or a watch or subscription that it set up.
    fn has_belongings(&self, session_mailbox: &SessionMailbox) -> Result<bool> {
        let has_any = session_mailbox.forwards().forwarded_at().is_some()
            || session_mailbox.forwards().own_ids().len() > 1
            || session_mailbox.notes().watches()?.is_some()
            || !session_mailbox.subscriptions().ids()?.is_empty();
        Ok(has_any && (self.may_return)(&self.mailbox.destination(session_mailbox.session())?))
    }
}

#[doc(hidden)]
impl Mailbox {
    /// Whether a day has passed since the last automatic pruning.
    pub fn is_pruning_due(&self) -> bool {
        self.root.modified("pruned").is_none_or(|last| self.clock().distance(last) > PRUNE_EVERY)
    }

    /// Records that this process does today's automatic pruning, so that other watchers skip it.
    pub fn take_pruning_turn(&self) -> Result<()> {
        self.root.replace("pruned", b"").map(drop)
    }

    fn count_spooled(&self) -> Result<HashMap<MessageId, u32>> {
        let mut counts = HashMap::new();
        for session in self.sessions()? {
            // Skip a damaged folder. The error is reported when that session is pruned.
            let Ok(Some(spool)) = self.for_session(&session).spool() else { continue };
            for id in spool.list_ending(".md")?.iter().filter_map(|name| name.strip_suffix(".md")?.parse().ok()) {
                *counts.entry(id).or_default() += 1;
            }
        }
        Ok(counts)
    }

    /// Deletes the temporary files that killed processes left in the top folder.
    fn prune_litter(&self) -> Result<()> {
        self.root
            .list(".tmp.")?
            .iter()
            .filter(|name| older(&self.root, name, LITTER_AGE))
            .try_for_each(|name| self.root.remove(name))
    }
}

fn older(dir: &Dir, name: &str, age: Duration) -> bool {
    dir.modified(name).is_some_and(|modified| dir.clock().since(modified) >= age)
}

impl SessionMailbox {
    fn is_unwatched(&self) -> Result<bool> {
        Ok(matches!(self.lease_file().presence()?, Presence::Absent | Presence::Dead | Presence::Lingering(_)))
    }

    /// For a session that has no watcher, deletes the inflight files whose messages are all final, as a watcher would.
    fn release_finished(&self) -> Result<()> {
        if !self.is_unwatched()? {
            return Ok(());
        }
        let mut any_final = false;
        self.inbox().visit_lines(|_| true, |message| any_final |= message.status.is_final())?;
        if any_final {
            let mut drain = Drain::new(self.clone(), ReaderId::random());
            drain.collect(Adoption::Always)?;
            drain.release()?;
        }
        Ok(())
    }

    /// Removes the last traces of a session that has no mail and has not been used for `keep`.
    fn forget(&self, spool: &Dir, keep: Duration) -> Result<()> {
        let (root, inbox) = (self.root(), self.name("inbox"));
        let own = ["inbox", "armed", "forward"].map(|ending| self.name(ending));
        let mut traces = spool.list("")?;
        traces.retain(|name| name != SUBSCRIPTIONS);
        let times = own.iter().map(|name| root.modified(name)).chain(traces.iter().map(|name| spool.modified(name)));
        // An empty folder may have been created just now, for a first lease or a first message,
        // so use the folder's time.
        let last_used = times.flatten().max().or_else(|| spool.modified("."));
        if last_used.is_none_or(|at| self.clock().since(at) < keep) {
            return Ok(());
        }
        let (Ok(_senders), Some(_arming)) = (spool.lock(TALLY, Duration::ZERO), self.lease_file().arming()) else {
            return Ok(());
        };
        if root.stat(&inbox).is_some_and(|stat| stat.st_size > 0)
            || !matches!(self.lease_file().presence()?, Presence::Absent | Presence::Dead)
        {
            return Ok(());
        }
        for name in &own {
            root.remove(name)?;
        }
        for id in self.subscriptions().ids()? {
            self.subscriptions().end(&id)?;
        }
        spool.remove_child(SUBSCRIPTIONS);
        // Delete only the files that were found to be old, and the two locks. If any file has been added since, the
        // folder is not empty and stays.
        traces.retain(|name| !name.ends_with(".md") && !name.ends_with(".log"));
        for name in traces.iter().map(String::as_str).chain([TALLY, ARMING]) {
            spool.remove(name)?;
        }
        root.child("msgs")?.remove_child(self.session.as_str());
        Ok(())
    }
}
