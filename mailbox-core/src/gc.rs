//! Giving the disk back. Nothing here deletes a message whose state is not final.

use std::collections::HashSet;
use std::time::Duration;

use crate::dir::Dir;
use crate::errands::ERRANDS;
use crate::send::TALLY;
use crate::time::since;
use crate::{Drain, Mailbox, MessageId, Presence, Result, Slot};

/// How long a file that no message accounts for is left alone, since its writer may still be running.
const LITTER_AGE: Duration = Duration::from_secs(3600);
const PRUNE_EVERY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pruned {
    pub messages: u64,
    pub bytes: u64,
    /// Messages kept because they are undelivered.
    pub waiting: u64,
}

impl Mailbox {
    /// Whether the caller should prune in passing. It is true for one caller a day.
    pub fn take_pruning_turn(&self) -> bool {
        self.root.modified("pruned").is_none_or(|last| since(last) > PRUNE_EVERY)
            && self.root.replace("pruned", b"").is_ok()
    }

    /// Deletes the temporary files that killed processes left in the top folder.
    pub fn prune_litter(&self) -> Result<()> {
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

impl Slot {
    /// Deletes this session's messages whose last state is at least `keep` old, and adds them to `total`.
    pub fn prune(&self, keep: Duration, dry_run: bool, total: &mut Pruned) -> Result<()> {
        let unwatched = matches!(self.glance()?, Presence::Absent | Presence::Dead | Presence::Lingering(_));
        let mut lines = self.unreleased()?;
        if unwatched && !dry_run && lines.iter().any(|message| message.status.is_final()) {
            let mut drain = Drain::new(self.mailbox.slot(&self.session), MessageId::random());
            drain.collect(true)?;
            drain.release()?;
            lines = self.unreleased()?;
        }
        total.waiting += lines.iter().filter(|message| !message.status.is_final()).count() as u64;
        // A line that outlived its record would be delivered again.
        let unreleased: HashSet<&str> = lines.iter().map(|message| message.id().as_str()).collect();
        let Some(spool) = self.spool()? else { return Ok(()) };

        let mut kept = !lines.is_empty();
        let mut names = spool.list("")?;
        // A key goes only once its message has.
        names.sort_by_key(|name| name.ends_with(".key"));
        for name in names {
            let (stem, ending) = name.rsplit_once('.').unwrap_or((&name, ""));
            let body = format!("{stem}.md");
            let stale = match (stem.parse::<MessageId>(), ending) {
                _ if unreleased.contains(stem) => false,
                (Ok(id), "log") => {
                    older(spool, &name, keep)
                        && self.recorded(&id)?.is_none_or(|m| m.status.is_final() && !self.mailbox.is_awaited(&m))
                }
                // With a record, it goes when that does. With neither record nor line, its sender died before the commit.
                (Ok(id), "md") if spool.stat(&format!("{id}.log")).is_none() => {
                    older(spool, &name, keep.max(LITTER_AGE)) && self.find(&id)?.is_none()
                }
                (Ok(_), "md") => continue,
                (Ok(_), "key") => {
                    older(spool, &name, keep.max(LITTER_AGE))
                        && spool.read_id::<MessageId>(&name)?.is_none_or(|id| spool.stat(&format!("{id}.md")).is_none())
                }
                (Ok(_), "damaged" | "asking") | (_, "rate") => older(spool, &name, keep.max(LITTER_AGE)),
                _ if name.starts_with(".tmp.") => older(spool, &name, LITTER_AGE),
                _ => continue,
            };
            kept |= !stale && spool.stat(&name).is_some();
            if stale {
                total.messages += u64::from(ending == "log");
                for name in (ending == "log").then_some(&body).into_iter().chain([&name]) {
                    total.bytes += spool.stat(name).map_or(0, |stat| stat.st_size as u64);
                    if !dry_run {
                        spool.remove(name)?;
                    }
                }
            }
        }
        if !kept && unwatched && !dry_run { self.forget(spool, keep.max(LITTER_AGE)) } else { Ok(()) }
    }

    /// Removes the last traces of a session that has no mail and has not been used for `keep`.
    fn forget(&self, spool: &Dir, keep: Duration) -> Result<()> {
        let (root, inbox) = (self.root(), self.name("inbox"));
        let recent = |dir: &Dir, name: &str| dir.modified(name).is_some_and(|modified| since(modified) < keep);
        if recent(spool, TALLY) || ["armed", "inbox", "forward"].iter().any(|ending| recent(root, &self.name(ending))) {
            return Ok(());
        }
        let (Ok(_senders), Some(_arming)) = (spool.lock(TALLY, Duration::ZERO), self.arming()) else { return Ok(()) };
        if root.stat(&inbox).is_some_and(|stat| stat.st_size > 0)
            || !matches!(self.glance()?, Presence::Absent | Presence::Dead)
        {
            return Ok(());
        }
        ["inbox", "armed", "forward"].iter().try_for_each(|ending| root.remove(&self.name(ending)))?;
        self.errands()?.iter().try_for_each(|id| self.finish_errand(id))?;
        spool.remove_child(ERRANDS);
        for name in
            spool.list("")?.iter().filter(|name| !name.ends_with(".md") && !name.ends_with(".log") && *name != ERRANDS)
        {
            spool.remove(name)?;
        }
        root.child("msgs")?.remove_child(self.session.as_str());
        Ok(())
    }
}
