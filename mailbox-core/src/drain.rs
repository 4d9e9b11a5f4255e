//! Taking mail out: claiming the inbox, adopting what others left, and releasing what is final.
//!
//! A drain holds no lock that a sender or a later watcher waits for, so stopping it harms nobody.

use std::collections::HashSet;
use std::fs::File;
use std::time::{Duration, Instant};

use crate::dir::{Dir, READ, UPDATE};
use crate::error::optional;
use crate::filesystem::sync_data;
use crate::lines::{InflightName, LineEntry, Lines, Writers, sort_for_delivery};
use crate::{Clock, Error, Message, MessageId, ReaderId, Result, SessionMailbox};

/// How long a claimed file is kept for a script that opened it as the inbox, with no lock, and has yet to write.
const LATE_WRITE_GRACE: Duration = Duration::from_secs(1);
/// How often one collection looks for files that another process keeps renaming.
const MAX_LOOKS: usize = 5;

struct ClaimedFile {
    file: InflightName,
    offset: u64,
    /// Whether `ccsend` can no longer append to it.
    sealed: bool,
    ids: Vec<MessageId>,
    claimed: Instant,
}

/// When a collection looks for files that other watchers left, which takes a listing of the whole mailbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Adoption {
    Always,
    /// Only if somebody else has claimed the inbox since the last collection.
    IfDisturbed,
}

pub struct Drain {
    session_mailbox: SessionMailbox,
    watcher: ReaderId,
    /// The inbox as last seen. If another file is there now, someone else claimed this one.
    inbox: Option<File>,
    claims: Vec<ClaimedFile>,
    messages: Vec<Message>,
    reports: Vec<String>,
    /// Whether a file was renamed or deleted by someone else before it could be read.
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

    /// The claimed messages, in the order of delivery. Those that became final stay until the next `collect`.
    pub fn messages(&mut self) -> (&SessionMailbox, &mut [Message]) {
        (&self.session_mailbox, &mut self.messages)
    }

    /// Takes the reports of what was set aside since the last call.
    pub fn reports(&mut self) -> Vec<String> {
        std::mem::take(&mut self.reports)
    }

    /// Whether the inbox holds anything.
    pub fn has_mail(&self) -> bool {
        self.session_mailbox.inbox().has_unclaimed_mail()
    }

    /// The age of the newest claimed file that may still grow, and so needs another look.
    pub fn unsealed_for(&self) -> Option<Duration> {
        self.claims.iter().filter(|claim| !claim.sealed).map(|claim| claim.claimed.elapsed()).min()
    }

    /// Claims new mail. Returns whether the inbox held any.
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
            // Newest first: a sender's later line is then never read without its earlier one.
            for at in (0..self.claims.len()).rev() {
                if !self.claims[at].sealed {
                    found.push((self.claims[at].file.n, self.read(at, Writers::MayGoOn)?));
                }
            }
            // `gc` adopts files too. Going on without one would deliver later mail ahead of what it holds.
            if !self.missed_file {
                break;
            }
        }
        found.sort_by_key(|(n, _)| *n);
        self.admit(found.into_iter().flat_map(|(_, messages)| messages));
        Ok(filled)
    }

    /// Renames the inbox, and returns its new name, unless somebody else came first.
    fn claim(&mut self, expected: Option<&File>) -> Result<Option<String>> {
        let (root, name) = (self.session_mailbox.root(), self.session_mailbox.name("inbox"));
        let _turn = self.session_mailbox.inbox().claiming_turn();
        // Opening it refuses a planted link before that gets a new name.
        let Some(inbox) = optional(root.open(&name, READ))? else { return Ok(None) };
        let n = if expected.is_some_and(|expected| root.holds(&name, expected)) {
            // Nobody else has claimed anything since the last collection, which saves listing the mailbox.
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
        // A surveyed mailbox is only being tidied, so a file that the survey lacks can wait for the next time.
        let names = match &self.session_mailbox.mailbox.survey {
            Some(survey) => survey.listed(&self.session_mailbox),
            None => self.session_mailbox.inbox().inflight_names()?,
        };
        self.claims.retain(|claim| {
            names.binary_search(&claim.file).is_ok() || self.session_mailbox.root().is_file(&claim.file.name)
        });
        let mine: HashSet<String> = self.claims.iter().map(|claim| claim.file.name.clone()).collect();
        let others: Vec<InflightName> = names.into_iter().filter(|file| !mine.contains(&file.name)).collect();
        let _turn = (!others.is_empty()).then(|| self.session_mailbox.inbox().claiming_turn());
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
            self.messages.extend(found.filter(|message| known.insert(message.id().clone())));
            sort_for_delivery(&mut self.messages);
        }
    }

    /// Reads the new lines of one claim, and returns those of its messages that are not final.
    fn read(&mut self, at: usize, writers: Writers) -> Result<Vec<Message>> {
        let (session_mailbox, claim) = (&self.session_mailbox, &mut self.claims[at]);
        let failed = |source| session_mailbox.root().error(&claim.file.name, source);
        let file = match optional(session_mailbox.root().open_lockable(&claim.file.name)) {
            Ok(Some(file)) => file,
            gone_or_planted @ (Ok(None) | Err(Error::Untrusted { .. })) => {
                self.missed_file |= gone_or_planted.is_ok();
                self.reports.extend(gone_or_planted.err().map(|error| format!("ignored: {error}")));
                claim.sealed = true;
                return Ok(Vec::new());
            }
            Err(error) => return Err(error),
        };
        // Once this lock has been had, any `ccsend` that comes later finds that the file is no longer the inbox.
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
        (claim.offset, claim.sealed) = (lines.offset, sealed);
        Ok(found)
    }

    /// Takes a last look at the claimed files that are past their grace, and deletes those whose messages are all final.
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
        // The records have the last word: a message whose record cannot be trusted is not in memory at all.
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

    /// Whether nothing more is expected to be written to it.
    fn is_ripe(&self, clock: &Clock) -> bool {
        self.sealed && self.claimed.elapsed().max(clock.distance(self.file.n / 1000)) >= LATE_WRITE_GRACE
    }
}
