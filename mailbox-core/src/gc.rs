//! Giving the disk back. Nothing here deletes a message whose state is not final.

use std::collections::HashMap;
use std::time::Duration;

use crate::attachment::owner_of;
use crate::dir::Dir;
use crate::lease::ARMING;
use crate::send::TALLY;
use crate::subscriptions::SUBSCRIPTIONS;
use crate::time::{distance, since};
use crate::{Adoption, Drain, Mailbox, MessageId, Presence, Result, SessionId, SessionMailbox};

/// How long a file that no message accounts for is left alone, since its writer may still be running.
const LITTER_AGE: Duration = Duration::from_secs(3600);
/// How long a message is kept for a host that has yet to learn its end, and may never come back.
const UNREPORTED_AGE: Duration = Duration::from_secs(90 * 86_400);
const PRUNE_EVERY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pruned {
    pub messages: u64,
    pub bytes: u64,
    /// Messages kept because they are undelivered.
    pub waiting: u64,
}

/// One pruning of the whole mailbox, which goes a session at a time.
///
/// It visits each session twice. Releasing lines renames files, so all of that is done before the survey that deleting
/// relies on is taken.
pub struct Pruning {
    mailbox: Mailbox,
    keep: Duration,
    mode: PruningMode,
    to_release: Vec<SessionId>,
    to_prune: Vec<SessionId>,
    pub total: Pruned,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PruningMode {
    Delete,
    Count,
}

impl Pruning {
    /// Prepares to delete the messages whose last state is at least `keep` old.
    pub fn start(mailbox: &Mailbox, keep: Duration) -> Result<Pruning> {
        mailbox.prune_litter()?;
        let to_release = mailbox.sessions_with_lines()?.into_iter().collect();
        Ok(Pruning { mode: PruningMode::Delete, to_release, ..Pruning::dry_run(mailbox, keep)? })
    }

    /// Prepares to count them instead.
    pub fn dry_run(mailbox: &Mailbox, keep: Duration) -> Result<Pruning> {
        let (mailbox, to_prune) = (mailbox.surveyed()?, mailbox.sessions()?.into_iter().collect());
        Ok(Pruning {
            mailbox,
            keep,
            mode: PruningMode::Count,
            to_release: Vec::new(),
            to_prune,
            total: Pruned::default(),
        })
    }

    /// Visits one session. `None` means that all is done. An error concerns that session alone.
    pub fn step(&mut self) -> Option<Result<()>> {
        let Some(session) = self.to_release.pop() else {
            let session_mailbox = self.mailbox.for_session(&self.to_prune.pop()?);
            return Some(session_mailbox.prune(self.keep, self.mode, &mut self.total));
        };
        let released = self.mailbox.for_session(&session).release_finished();
        if self.to_release.is_empty()
            && let Ok(mailbox) = self.mailbox.surveyed()
        {
            self.mailbox = mailbox;
        }
        Some(released)
    }
}

#[doc(hidden)]
impl Mailbox {
    /// Whether a day has passed since anyone last pruned in passing.
    pub fn is_pruning_due(&self) -> bool {
        self.root.modified("pruned").is_none_or(|last| distance(last) > PRUNE_EVERY)
    }

    /// Tells other watchers that today's pruning is taken care of.
    pub fn take_pruning_turn(&self) -> Result<()> {
        self.root.replace("pruned", b"").map(drop)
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
    dir.modified(name).is_some_and(|modified| since(modified) >= age)
}

impl SessionMailbox {
    /// Deletes this session's messages whose last state is at least `keep` old, and adds them to `total`.
    fn prune(&self, keep: Duration, mode: PruningMode, total: &mut Pruned) -> Result<()> {
        let may_tidy = mode == PruningMode::Delete && self.is_unwatched()?;
        // The spool is listed before the lines are read, so that mail which arrives in between is not considered.
        let spool = self.spool()?;
        let mut names = spool.as_ref().map(|spool| spool.list("")).transpose()?.unwrap_or_default();
        // A line that outlived its record would be delivered again.
        let with_lines =
            self.visit_lines(|_| true, |message| total.waiting += u64::from(!message.status.is_final()))?;
        let Some(spool) = spool else { return Ok(()) };

        let mut kept = !with_lines.is_empty();
        let litter_age = keep.max(LITTER_AGE);
        let mut attached = HashMap::<MessageId, Vec<String>>::new();
        names.retain(|name| owner_of(name).map(|id| attached.entry(id).or_default().push(name.clone())).is_none());
        // A key goes only once its message has.
        names.sort_by_key(|name| name.ends_with(".key"));
        let delete = |name: &String, total: &mut Pruned| {
            total.bytes += spool.stat(name).map_or(0, |stat| stat.st_size as u64);
            if mode == PruningMode::Delete { spool.remove(name) } else { Ok(()) }
        };
        for name in names {
            let (stem, ending) = name.rsplit_once('.').unwrap_or((&name, ""));
            let body = format!("{stem}.md");
            let stale = match (stem.parse::<MessageId>(), ending) {
                (Ok(id), _) if with_lines.contains(&id) => false,
                (Ok(id), "log") => older(&spool, &name, keep) && self.is_done_with(&spool, &id)?,
                // With a record, it goes when that does. With neither record nor line, its sender died before the commit.
                (Ok(id), "md") if spool.stat(&format!("{id}.log")).is_none() => older(&spool, &name, litter_age),
                (Ok(_), "md") => continue,
                (Ok(_), "key") => {
                    older(&spool, &name, litter_age)
                        && spool.read_id::<MessageId>(&name)?.is_none_or(|id| spool.stat(&format!("{id}.md")).is_none())
                }
                (Ok(_), "asking") => older(&spool, &name, litter_age) && !spool.is_locked(&name),
                (Ok(_), "damaged") | (_, "rate" | "awaits") => older(&spool, &name, litter_age),
                _ if name.starts_with(".tmp.") => older(&spool, &name, LITTER_AGE),
                _ => continue,
            };
            kept |= !stale && spool.stat(&name).is_some();
            if stale {
                total.messages += u64::from(ending == "log");
                // The body goes first. That is how a process that still knows the message tells that it was pruned.
                (ending == "log")
                    .then_some(&body)
                    .into_iter()
                    .chain([&name])
                    .try_for_each(|name| delete(name, total))?;
                if let (Ok(id), "log" | "md") = (stem.parse::<MessageId>(), ending) {
                    attached.remove(&id).iter().flatten().try_for_each(|name| delete(name, total))?;
                }
            }
        }
        // A crash has left these behind, or a pruning by a release that knows no attachments.
        for (id, files) in attached {
            let is_orphan = !with_lines.contains(&id) && spool.stat(&format!("{id}.md")).is_none();
            if is_orphan && files.iter().all(|name| older(&spool, name, LITTER_AGE)) {
                files.iter().try_for_each(|name| delete(name, total))?;
            } else {
                kept = true;
            }
        }
        if may_tidy && !kept { self.forget(&spool, litter_age) } else { Ok(()) }
    }

    /// Whether a message that has no line is final, and nobody waits for it, its answer or its end.
    fn is_done_with(&self, spool: &Dir, id: &MessageId) -> Result<bool> {
        let Some(message) = self.recorded(id)? else { return Ok(true) };
        if self.mailbox.is_open_arrival(&message) && !older(spool, &format!("{id}.log"), UNREPORTED_AGE) {
            return Ok(false);
        }
        Ok(message.status.is_final() && !self.mailbox.is_awaited(&message) && !spool.is_locked(&format!("{id}.md")))
    }

    fn is_unwatched(&self) -> Result<bool> {
        Ok(matches!(self.presence()?, Presence::Absent | Presence::Dead | Presence::Lingering(_)))
    }

    /// Does a watcher's tidying for a session that has none: deletes the files whose lines are all final.
    fn release_finished(&self) -> Result<()> {
        if !self.is_unwatched()? {
            return Ok(());
        }
        let mut any_final = false;
        self.visit_lines(|_| true, |message| any_final |= message.status.is_final())?;
        if any_final {
            let mut drain = Drain::new(self.clone(), MessageId::random());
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
        // A folder with nothing in it may have been made this instant, for a first lease or a first message.
        let last_used = times.flatten().max().or_else(|| spool.modified("."));
        if last_used.is_none_or(|at| since(at) < keep) {
            return Ok(());
        }
        let (Ok(_senders), Some(_arming)) = (spool.lock(TALLY, Duration::ZERO), self.arming()) else { return Ok(()) };
        if root.stat(&inbox).is_some_and(|stat| stat.st_size > 0)
            || !matches!(self.presence()?, Presence::Absent | Presence::Dead)
        {
            return Ok(());
        }
        own.iter().try_for_each(|name| root.remove(name))?;
        self.subscriptions()?.iter().try_for_each(|id| self.end_subscription(id))?;
        spool.remove_child(SUBSCRIPTIONS);
        // Only what was found to be old goes, and the two locks. Whatever has come since keeps the folder.
        traces.retain(|name| !name.ends_with(".md") && !name.ends_with(".log"));
        for name in traces.iter().map(String::as_str).chain([TALLY, ARMING]) {
            spool.remove(name)?;
        }
        root.child("msgs")?.remove_child(self.session.as_str());
        Ok(())
    }
}
