//! Taking mail out: claiming the inbox, adopting other readers' inflight files, and deleting finished files.
//!
//! A drain holds no lock that a sender or a later watcher waits for, so a stopped drain blocks nobody.

use std::collections::HashSet;
use std::fs::File;
use std::time::{Duration, Instant};

use crate::dir::{Dir, READ, UPDATE};
use crate::error::optional;
use crate::filesystem::sync_data;
use crate::lines::{InflightName, LineEntry, Lines, Writers, sort_for_delivery};
use crate::{Clock, Error, Message, MessageId, ReaderId, Result, SessionMailbox};

/// How long a claimed file is kept, in case a script opened the file as the inbox and has yet to write.
/// Scripts take no lock.
const LATE_WRITE_GRACE: Duration = Duration::from_secs(1);
/// How many times one `collect` looks for inflight files, if another process keeps renaming them.
const MAX_LOOKS: usize = 5;

struct ClaimedFile {
    file: InflightName,
    offset: u64,
    /// Whether `ccsend` can no longer append to the file.
    sealed: bool,
    ids: Vec<MessageId>,
    claimed: Instant,
}

/// When `collect` looks for inflight files that other watchers left. Looking costs a listing of the whole mailbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Adoption {
    Always,
    /// Only if another process has claimed the inbox since the last `collect`.
    IfDisturbed,
}

pub struct Drain {
    session_mailbox: SessionMailbox,
    watcher: ReaderId,
    /// The inbox file as last seen. If a different file is the inbox now, another process has claimed the old file.
    inbox: Option<File>,
    claims: Vec<ClaimedFile>,
    messages: Vec<Message>,
    reports: Vec<String>,
    /// Whether another process renamed or deleted an inflight file before this drain could read the file.
    missed_file: bool,
}

impl Drain {
    pub fn new(session_mailbox: SessionMailbox, watcher: ReaderId) -> Drain {
        Drain {
            session_mailbox,
            watcher,
            inbox: None,
            claims: Vec::new(),
            messages: Vec::new(),
            reports: Vec::new(),
            missed_file: false,
        }
    }

    pub fn session_mailbox(&self) -> &SessionMailbox {
        &self.session_mailbox
    }

    /// The claimed messages, in the order of delivery. A message that becomes final stays until the next `collect`.
    pub fn messages(&mut self) -> (&SessionMailbox, &mut [Message]) {
        (&self.session_mailbox, &mut self.messages)
    }

    /// Returns and clears the warnings about damaged lines and untrusted files that were found since the last call.
    pub fn reports(&mut self) -> Vec<String> {
        std::mem::take(&mut self.reports)
    }

    /// Whether the inbox holds anything.
    pub fn has_mail(&self) -> bool {
        self.session_mailbox.inbox().has_unclaimed_mail()
    }

    /// The age of the newest claimed file that a sender may still append to. Such a file has to be read again.
    pub fn unsealed_for(&self) -> Option<Duration> {
        self.claims.iter().filter(|claim| !claim.sealed).map(|claim| claim.claimed.elapsed()).min()
    }

    /// Claims new mail. Returns whether the inbox held any mail.
    pub fn collect(&mut self, adoption: Adoption) -> Result<bool> {
        self.messages.retain(|message| !message.status.is_final());
        let (expected, filled) = (self.inbox.take(), self.has_mail());
        let claimed_as = if filled { self.claim(expected.as_ref())? } else { None };
        let (root, name) = (self.session_mailbox.root(), self.session_mailbox.name("inbox"));
        let now_at = claimed_as.unwrap_or_else(|| name.clone());
        let undisturbed = expected.as_ref().is_some_and(|inbox| root.holds(&now_at, inbox));
        self.inbox = if undisturbed && !filled { expected } else { Some(root.open(&name, UPDATE)?) };
        let mut found = Vec::new();
        for look in 0..MAX_LOOKS {
            self.missed_file = false;
            if adoption == Adoption::Always || !undisturbed || look > 0 {
                self.adopt()?;
            }
            // Read the newest file first, so that a sender's later line is never read without the
            // sender's earlier line.
            for at in (0..self.claims.len()).rev() {
                if !self.claims[at].sealed {
                    found.push((self.claims[at].file.n, self.read(at, Writers::MayGoOn)?));
                }
            }
            // `gc` adopts inflight files too, which renames them. Look again if a file was missed, or later mail would
            // be delivered ahead of the mail in the missed file.
            if !self.missed_file {
                break;
            }
        }
        found.sort_by_key(|(n, _)| *n);
        self.admit(found.into_iter().flat_map(|(_, messages)| messages));
        Ok(filled)
    }

    /// Renames the inbox to an inflight file, and returns the new name.
    /// `None` if another process claimed the inbox first.
    fn claim(&mut self, expected: Option<&File>) -> Result<Option<String>> {
        let (root, name) = (self.session_mailbox.root(), self.session_mailbox.name("inbox"));
        let _turn = self.session_mailbox.inbox().claiming_turn();
        // Open the inbox before renaming, so that a planted symlink is refused instead of becoming an inflight file.
        let Some(inbox) = optional(root.open(&name, READ))? else { return Ok(None) };
        let n = if expected.is_some_and(|expected| root.holds(&name, expected)) {
            // No other process has claimed the inbox since the last `collect`, so the mailbox need not be listed.
            InflightName::number_after(self.claims.last().map(|claim| &claim.file), root.clock())
        } else {
            self.session_mailbox.inbox().next_claim_number(&inbox)?
        };
        let file = InflightName::new(&self.session_mailbox.session, &self.watcher, n);
        let Some(()) = optional(root.rename(&name, &file.name))? else { return Ok(None) };
        self.claims.push(ClaimedFile::new(file.clone()));
        Ok(Some(file.name))
    }

    fn adopt(&mut self) -> Result<()> {
        // Use the cached listing of the mailbox (`survey`), if there is one. A drain that has such a listing only
        // tidies up, so a file that the listing missed can wait for the next pruning.
        let names = match &self.session_mailbox.mailbox.survey {
            Some(survey) => survey.listed(&self.session_mailbox),
            None => self.session_mailbox.inbox().inflight_names()?,
        };
        self.claims.retain(|claim| {
            names.binary_search(&claim.file).is_ok() || self.session_mailbox.root().is_file(&claim.file.name)
        });
        let mine: HashSet<String> = self.claims.iter().map(|claim| claim.file.name.clone()).collect();
        let others: Vec<InflightName> = names.into_iter().filter(|file| !mine.contains(&file.name)).collect();
        let _turn = if others.is_empty() { None } else { self.session_mailbox.inbox().claiming_turn() };
        for other in others {
            if !self.session_mailbox.root().is_file(&other.name) {
                self.missed_file |= self.session_mailbox.root().stat(&other.name).is_none();
                continue;
            }
            let mut file = InflightName::new(&self.session_mailbox.session, &self.watcher, other.n);
            while file != other && self.session_mailbox.root().stat(&file.name).is_some() {
                file = InflightName::new(&self.session_mailbox.session, &self.watcher, file.n.wrapping_add(1));
            }
            if optional(self.session_mailbox.root().rename(&other.name, &file.name))?.is_some() {
                self.claims.push(ClaimedFile::new(file));
            } else {
                self.missed_file = true;
            }
        }
        self.claims.sort_by_key(|claim| claim.file.n);
        Ok(())
    }

    fn admit(&mut self, found: impl Iterator<Item = Message>) {
        let mut found = found.peekable();
        if found.peek().is_some() {
            let mut known: HashSet<MessageId> = self.messages.iter().map(|message| message.id().clone()).collect();
            for message in found {
                if known.insert(message.id().clone()) {
                    self.messages.push(message);
                }
            }
            sort_for_delivery(&mut self.messages);
        }
    }

    /// Reads the new lines of the claimed file at index `at`, and returns the messages in them that are not final.
    fn read(&mut self, at: usize, writers: Writers) -> Result<Vec<Message>> {
        let (session_mailbox, claim) = (&self.session_mailbox, &mut self.claims[at]);
        let failed = |source| session_mailbox.root().error(&claim.file.name, source);
        let file = match optional(session_mailbox.root().open_lockable(&claim.file.name)) {
            Ok(Some(file)) => file,
            Ok(None) => {
                self.missed_file = true;
                claim.sealed = true;
                return Ok(Vec::new());
            }
            Err(error @ Error::Untrusted { .. }) => {
                self.reports.push(format!("ignored: {error}"));
                claim.sealed = true;
                return Ok(Vec::new());
            }
            Err(error) => return Err(error),
        };
        // Getting the exclusive lock proves that no `ccsend` is appending.
        // Any later `ccsend` finds that the file is no longer the inbox.
        let sealed = claim.sealed || file.try_lock().is_ok();
        let writers = if sealed { writers } else { Writers::MayGoOn };
        let mut lines = Lines::new(&file, session_mailbox, claim.file.n, claim.offset, writers).map_err(failed)?;
        let mut found = Vec::new();
        while let Some(entry) = lines.next().map_err(failed)? {
            match entry {
                LineEntry::Mail { envelope, body, plain } => {
                    let id = envelope.id.clone();
                    claim.ids.push(id.clone());
                    match session_mailbox.records().load(*envelope) {
                        Ok(mut message) if message.status.is_final() => {
                            session_mailbox.moves().finish_move(&mut message)?
                        }
                        Ok(message) => {
                            if plain && !session_mailbox.bodies().has(&id)? {
                                session_mailbox.bodies().restore(&id, &body)?;
                                session_mailbox.intake().forget_tally()?;
                            }
                            found.push(message);
                        }
                        Err(error @ Error::Untrusted { .. }) => {
                            self.reports.push(format!("message {id} waits: {error}"))
                        }
                        Err(error) => return Err(error),
                    }
                }
                LineEntry::Damaged { id, reason, bytes } => {
                    let name = format!("{id}.damaged");
                    let keep =
                        |spool: &Dir| spool.replace_with(&name, &bytes, sync_data).map(|_| spool.path().join(&name));
                    let path = session_mailbox.in_spool(keep)?;
                    self.reports.push(format!("an inbox line was set aside because {reason}: {}", path.display()));
                }
            }
        }
        claim.offset = lines.offset;
        claim.sealed = sealed;
        Ok(found)
    }

    /// Reads any late lines in the claimed files that are past `LATE_WRITE_GRACE`,
    /// and deletes each such file whose messages are all final.
    pub fn release(&mut self) -> Result<()> {
        let ripe: Vec<usize> =
            (0..self.claims.len()).filter(|&at| self.claims[at].is_ripe(self.session_mailbox.clock())).collect();
        for &at in &ripe {
            let claim = &self.claims[at];
            if self
                .session_mailbox
                .root()
                .stat(&claim.file.name)
                .is_some_and(|stat| stat.st_size as u64 != claim.offset)
            {
                let late = self.read(at, Writers::Finished)?;
                self.admit(late.into_iter());
            }
        }
        let open: HashSet<&MessageId> =
            self.messages.iter().filter(|m| !m.status.is_final()).map(Message::id).collect();
        // Check the records on disk too, because `self.messages` leaves out any message whose record cannot be trusted.
        let is_final = |id: &MessageId| match self.session_mailbox.records().read(id) {
            Ok(Some(mut message)) => {
                message.status.is_final() && self.session_mailbox.moves().finish_move(&mut message).is_ok()
            }
            Ok(None) | Err(_) => false,
        };
        for &at in ripe.iter().rev() {
            let claim = &self.claims[at];
            if !claim.ids.iter().any(|id| open.contains(id)) && claim.ids.iter().all(is_final) {
                self.session_mailbox.root().remove(&claim.file.name)?;
                self.claims.remove(at);
            }
        }
        Ok(())
    }
}

impl ClaimedFile {
    fn new(file: InflightName) -> ClaimedFile {
        ClaimedFile { file, offset: 0, sealed: false, ids: Vec::new(), claimed: Instant::now() }
    }

    /// Whether no sender or script is expected to write to the file any more.
    fn is_ripe(&self, clock: &Clock) -> bool {
        self.sealed && self.claimed.elapsed().max(clock.distance(self.file.n / 1000)) >= LATE_WRITE_GRACE
    }
}
