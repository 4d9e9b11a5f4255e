//! Taking mail out: claiming the inbox, adopting what others left, and releasing what is final.
//!
//! A drain holds no lock that a sender or a later watcher waits for, so stopping it harms nobody.

use std::collections::HashSet;
use std::fs::File;
use std::time::{Duration, Instant};

use crate::dir::{APPEND, READ};
use crate::error::optional;
use crate::lines::{Entry, InflightName, Lines, sort_for_delivery};
use crate::{Error, Message, MessageId, Result, Slot, time};

/// How long a claimed file is kept for a script that opened it as the inbox, with no lock, and has yet to write.
const LATE_WRITE_GRACE: Duration = Duration::from_secs(1);

struct Claim {
    file: InflightName,
    offset: u64,
    /// Whether `ccsend` can no longer append to it.
    sealed: bool,
    ids: Vec<MessageId>,
    claimed: Instant,
}

pub struct Drain {
    slot: Slot,
    watcher: MessageId,
    /// The inbox as last seen. If another file is there now, someone else claimed this one.
    inbox: Option<File>,
    claims: Vec<Claim>,
    messages: Vec<Message>,
    reports: Vec<String>,
}

impl Drain {
    pub fn new(slot: Slot, watcher: MessageId) -> Drain {
        Drain { slot, watcher, inbox: None, claims: Vec::new(), messages: Vec::new(), reports: Vec::new() }
    }

    pub fn slot(&self) -> &Slot {
        &self.slot
    }

    /// The claimed messages, in the order of delivery. Those that became final stay until the next `collect`.
    pub fn messages(&mut self) -> (&Slot, &mut [Message]) {
        (&self.slot, &mut self.messages)
    }

    /// Takes the reports of what was set aside since the last call.
    pub fn reports(&mut self) -> Vec<String> {
        std::mem::take(&mut self.reports)
    }

    /// Whether the inbox holds anything.
    pub fn has_mail(&self) -> bool {
        self.slot.root().stat(&self.slot.name("inbox")).is_some_and(|stat| stat.st_size > 0)
    }

    /// The age of the newest claimed file that may still grow, and so needs another look.
    pub fn unsealed_for(&self) -> Option<Duration> {
        self.claims.iter().filter(|claim| !claim.sealed).map(|claim| claim.claimed.elapsed()).min()
    }

    /// Claims new mail. With `adopt`, it also looks for other watchers' files. Returns whether the inbox held any.
    pub fn collect(&mut self, adopt: bool) -> Result<bool> {
        self.messages.retain(|message| !message.status.is_final());
        let (root, name) = (self.slot.root(), self.slot.name("inbox"));
        let expected = self.inbox.take();
        let filled = self.has_mail();
        let mut now_at = name.clone();
        if filled {
            // Refuse a planted link before giving it a new name.
            optional(root.open(&name, READ))?;
            let n = self.claims.last().map_or(0, |claim| claim.file.n.saturating_add(1)).max(time::now_micros());
            let file = InflightName::new(&self.slot.session, &self.watcher, n);
            if optional(root.rename(&name, &file.name))?.is_some() {
                now_at.clone_from(&file.name);
                self.claims.push(Claim::new(file));
            }
        }
        let undisturbed = expected.as_ref().is_some_and(|inbox| root.holds(&now_at, inbox));
        self.inbox = if undisturbed && !filled { expected } else { Some(root.open(&name, APPEND)?) };
        if adopt || !undisturbed {
            self.adopt()?;
        }
        // Newest first: a sender's later line is then never read without its earlier one.
        let mut found = Vec::new();
        for at in (0..self.claims.len()).rev() {
            if !self.claims[at].sealed {
                found.push(self.read(at, false)?);
            }
        }
        self.admit(found.into_iter().rev().flatten());
        Ok(filled)
    }

    fn adopt(&mut self) -> Result<()> {
        let names = self.slot.inflight_names()?;
        self.claims.retain(|claim| names.binary_search(&claim.file).is_ok());
        let mine: HashSet<String> = self.claims.iter().map(|claim| claim.file.name.clone()).collect();
        for other in names.into_iter().filter(|file| !mine.contains(&file.name)) {
            if !self.slot.root().is_file(&other.name) {
                continue;
            }
            let mut file = InflightName::new(&self.slot.session, &self.watcher, other.n);
            while file != other && self.slot.root().stat(&file.name).is_some() {
                file = InflightName::new(&self.slot.session, &self.watcher, file.n.wrapping_add(1));
            }
            if optional(self.slot.root().rename(&other.name, &file.name))?.is_some() {
                self.claims.push(Claim::new(file));
            }
        }
        self.claims.sort_by_key(|claim| claim.file.n);
        Ok(())
    }

    fn admit(&mut self, found: impl Iterator<Item = Message>) {
        let mut found = found.peekable();
        if found.peek().is_some() {
            let mut known: HashSet<MessageId> = self.messages.iter().map(|message| message.id().clone()).collect();
            self.messages.extend(found.filter(|message| known.insert(message.id().clone())));
            sort_for_delivery(&mut self.messages);
        }
    }

    /// Reads the new lines of one claim, and returns those of its messages that are not final.
    fn read(&mut self, at: usize, finished: bool) -> Result<Vec<Message>> {
        let (slot, claim) = (&self.slot, &mut self.claims[at]);
        let failed = |source| slot.root().error(&claim.file.name, source);
        let file = match optional(slot.root().open(&claim.file.name, READ)) {
            Ok(Some(file)) => file,
            gone_or_planted @ (Ok(None) | Err(Error::Untrusted { .. })) => {
                self.reports.extend(gone_or_planted.err().map(|error| format!("ignored: {error}")));
                claim.sealed = true;
                return Ok(Vec::new());
            }
            Err(error) => return Err(error),
        };
        // Once this lock has been had, any `ccsend` that comes later finds that the file is no longer the inbox.
        let sealed = claim.sealed || file.try_lock().is_ok();
        let mut lines =
            Lines::new(&file, &slot.session, claim.file.n, claim.offset, finished && sealed).map_err(failed)?;
        let mut found = Vec::new();
        while let Some(entry) = lines.next().map_err(failed)? {
            match entry {
                Entry::Mail { envelope, body, plain } => {
                    let id = envelope.id.clone();
                    claim.ids.push(id.clone());
                    match slot.load(*envelope) {
                        Ok(message) if message.status.is_final() => slot.finish_move(&message)?,
                        Ok(message) => {
                            if plain && !slot.has_spooled(&id)? {
                                slot.restore(&id, &body)?;
                                slot.forget_tally()?;
                            }
                            found.push(message);
                        }
                        Err(error @ Error::Untrusted { .. }) => {
                            self.reports.push(format!("message {id} waits: {error}"))
                        }
                        Err(error) => return Err(error),
                    }
                }
                Entry::Damaged { id, reason, bytes } => {
                    let (spool, name) = (slot.make_spool()?, format!("{id}.damaged"));
                    spool.replace_with(&name, &bytes, File::sync_data)?;
                    let path = spool.path().join(name);
                    self.reports.push(format!("an inbox line was set aside because {reason}: {}", path.display()));
                }
            }
        }
        (claim.offset, claim.sealed) = (lines.offset, sealed);
        Ok(found)
    }

    /// Takes a last look at the claimed files that are past their grace, and deletes those whose messages are all final.
    pub fn release(&mut self) -> Result<()> {
        let ripe: Vec<usize> = (0..self.claims.len()).filter(|&at| self.claims[at].is_ripe()).collect();
        for &at in &ripe {
            let claim = &self.claims[at];
            if self.slot.root().stat(&claim.file.name).is_some_and(|stat| stat.st_size as u64 != claim.offset) {
                let late = self.read(at, true)?;
                self.admit(late.into_iter());
            }
        }
        let open: HashSet<&MessageId> =
            self.messages.iter().filter(|m| !m.status.is_final()).map(Message::id).collect();
        // The records have the last word: a message whose record cannot be trusted is not in memory at all.
        let is_final = |id: &MessageId| match self.slot.recorded(id) {
            Ok(Some(message)) => message.status.is_final() && self.slot.finish_move(&message).is_ok(),
            Ok(None) | Err(_) => false,
        };
        for &at in ripe.iter().rev() {
            let claim = &self.claims[at];
            if !claim.ids.iter().any(|id| open.contains(id)) && claim.ids.iter().all(is_final) {
                self.slot.root().remove(&claim.file.name)?;
                self.claims.remove(at);
            }
        }
        Ok(())
    }
}

impl Claim {
    fn new(file: InflightName) -> Claim {
        Claim { file, offset: 0, sealed: false, ids: Vec::new(), claimed: Instant::now() }
    }

    /// Whether nothing more is expected to be written to it.
    fn is_ripe(&self) -> bool {
        self.sealed && self.claimed.elapsed().max(time::since(self.file.n / 1000)) >= LATE_WRITE_GRACE
    }
}
