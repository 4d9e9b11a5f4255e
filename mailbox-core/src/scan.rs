//! Finding a session's messages without delivering them, both waiting mail and history.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::dir::{CREATE_NEW, READ};
use crate::error::optional;
use crate::lines::{InflightName, LineEntry, Lines, UNCLAIMED, Writers, sort_for_delivery};
use crate::record::Storage;
use crate::{Error, Message, MessageId, ReaderId, Result, SessionMailbox};

/// The file and the offset at which an inbox line starts.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    file: Arc<InflightName>,
    offset: u64,
}

impl Place {
    pub fn is_inbox(&self) -> bool {
        self.file.n == UNCLAIMED && self.file.name.ends_with(".inbox")
    }
}

type Visitor<'a> = dyn FnMut(LineEntry, Place) -> Result<()> + 'a;

/// An index from message ids to inbox lines, for a reader that cannot keep all the messages in memory.
#[derive(Debug, Default)]
pub struct Index {
    /// Where each message's line is. `None` until the first look-up needs a line.
    places: Option<HashMap<MessageId, Place>>,
}

/// One session's inbox and inflight files, and the messages in those files.
pub struct Inbox<'a> {
    own: &'a SessionMailbox,
}

impl SessionMailbox {
    pub fn inbox(&self) -> Inbox<'_> {
        Inbox { own: self }
    }
}

impl Inbox<'_> {
    pub fn find(&self, id: &MessageId) -> Result<Option<Message>> {
        if let Some(message) = self.own.records().read(id)? {
            return Ok(Some(message));
        }
        let mut found = None;
        self.visit_lines(|other| other == id, |message| found = Some(message))?;
        // The message may have been delivered, and its line deleted, since the record was first looked for.
        found.map_or_else(|| self.own.records().read(id), |message| Ok(Some(message)))
    }

    /// As [`Self::find`], for looking up many messages: the cost of each call does not grow with the backlog.
    ///
    /// Finds only the messages that were sent before `index` was first used.
    pub fn find_indexed(&self, index: &mut Index, id: &MessageId) -> Result<Option<Message>> {
        // The record is enough only if the body is in the spool. Otherwise the body has to be read from the inbox line.
        if let Some(message) = self.own.records().read(id)?
            && self.own.bodies().has(id)?
        {
            return Ok(Some(message));
        }
        for _ in 0..2 {
            let places = match &mut index.places {
                Some(places) => places,
                unread => unread.insert(self.places()?),
            };
            let Some(place) = places.get(id) else { return self.own.records().read(id) };
            if let Some(message) = self.message_at(place)?.filter(|message| message.id() == id) {
                return Ok(Some(message));
            }
            // The line's file has been renamed or deleted, so rebuild the index.
            index.places = None;
        }
        self.find(id)
    }

    fn places(&self) -> Result<HashMap<MessageId, Place>> {
        let mut places = HashMap::new();
        let note_place = |message: Message| {
            if let Some(place) = message.place {
                places.insert(message.envelope.id, place);
            }
        };
        self.visit_lines(|_| true, note_place)?;
        Ok(places)
    }

    pub(crate) fn entry_at(&self, Place { file, offset }: &Place) -> Result<Option<LineEntry>> {
        let Some(handle) = optional(self.own.root().open(&file.name, READ))? else { return Ok(None) };
        Lines::new(&handle, self.own, file.n, *offset, Writers::MayGoOn)
            .and_then(|mut lines| lines.next())
            .map_err(|source| self.own.root().error(&file.name, source))
    }

    fn message_at(&self, place: &Place) -> Result<Option<Message>> {
        match self.entry_at(place)? {
            Some(LineEntry::Mail { envelope, .. }) => {
                Ok(Some(Message { place: Some(place.clone()), ..self.own.records().load(*envelope)? }))
            }
            Some(LineEntry::Damaged { .. }) | None => Ok(None),
        }
    }

    /// The messages whose state is not final, in the order of delivery.
    pub fn pending(&self) -> Result<Vec<Message>> {
        let mut messages = self.own.moves().movable()?;
        // A half-moved message is pending in neither session, so finish the move. In a read-only mailbox this fails,
        // and the message stays half-moved.
        for message in &mut messages {
            let _ = self.own.moves().finish_move(message);
        }
        messages.retain(|message| !message.status.is_final());
        Ok(messages)
    }

    /// The messages that still have an inbox line and that `wanted` accepts, in the order of delivery.
    pub(crate) fn unreleased(&self, wanted: impl Fn(&Message) -> bool) -> Result<Vec<Message>> {
        let mut messages = Vec::new();
        let keep_if_wanted = |message: Message| {
            if wanted(&message) {
                messages.push(message);
            }
        };
        self.visit_lines(|_| true, keep_if_wanted)?;
        sort_for_delivery(&mut messages);
        Ok(messages)
    }

    /// Visits each message that the mailbox remembers for this session and that `wanted` accepts, in no order.
    pub fn visit_history(&self, wanted: impl Fn(&MessageId) -> bool, mut visit: impl FnMut(Message)) -> Result<()> {
        let with_lines = self.visit_lines(&wanted, &mut visit)?;
        for name in self.own.spool()?.map(|spool| spool.list_ending(".log")).transpose()?.unwrap_or_default() {
            if let Ok(id) = name.trim_end_matches(".log").parse()
                && !with_lines.contains(&id)
                && wanted(&id)
                && let Some(message) = self.own.records().read(&id)?
            {
                visit(message);
            }
        }
        Ok(())
    }

    /// Visits, once each, the messages that have an inbox line and that `wanted` accepts. Returns the ids of all the
    /// messages that have a line, wanted or not.
    ///
    /// A script's plain line gets a lasting id only when its file is claimed, so an inbox with any plain line is
    /// claimed here. An id that one command prints then names the same message in the next command.
    pub(crate) fn visit_lines(
        &self,
        wanted: impl Fn(&MessageId) -> bool,
        mut visit: impl FnMut(Message),
    ) -> Result<HashSet<MessageId>> {
        let mut ids = HashSet::new();
        let mut admit = |entry, place: Place| {
            if let LineEntry::Mail { envelope, plain, .. } = entry
                && ids.insert(envelope.id.clone())
                && wanted(&envelope.id)
            {
                let mut message = self.own.records().load(*envelope)?;
                if plain && place.is_inbox() {
                    message.storage = Storage::Provisional;
                }
                visit(Message { place: Some(place), ..message });
            }
            Ok(())
        };
        // Skip the inbox's first plain line and every line after it. The second scan visits the skipped lines in order.
        let mut unclaimed = false;
        self.scan(&mut |entry, place| {
            unclaimed |= matches!(entry, LineEntry::Mail { plain: true, .. }) && place.is_inbox();
            if unclaimed { Ok(()) } else { admit(entry, place) }
        })?;
        if unclaimed {
            let claimed = self.claim().is_ok();
            self.scan(&mut |entry, place| {
                let came_since = claimed && matches!(entry, LineEntry::Mail { plain: true, .. }) && place.is_inbox();
                if came_since { Ok(()) } else { admit(entry, place) }
            })?;
        }
        Ok(ids)
    }

    /// Renames the inbox to an inflight file, which the session's watcher will adopt, and creates a new inbox.
    pub(crate) fn claim(&self) -> Result<()> {
        let (root, name, _turn) = (self.own.root(), self.own.name("inbox"), self.claiming_turn());
        let Some(inbox) = optional(root.open(&name, READ))? else { return Ok(()) };
        let survey =
            self.own.mailbox.survey.as_ref().filter(|survey| survey.inflight_of(self.own, Some(&inbox)).is_some());
        let claimed = InflightName::new(&self.own.session, &ReaderId::random(), self.next_claim_number(&inbox)?);
        optional(root.rename(&name, &claimed.name))?;
        match root.open(&name, CREATE_NEW) {
            Ok(new) => {
                if let Some(survey) = survey
                    && root.holds(&claimed.name, &inbox)
                {
                    survey.note_claim(self.own, claimed, &new);
                }
            }
            Err(error) if error.io_kind() == Some(std::io::ErrorKind::AlreadyExists) => {}
            Err(error) => return Err(error),
        }
        // Sync the new inbox's name now, because a sender syncs the folder only if that sender created the inbox.
        root.sync()
    }

    /// Takes the lock that makes numbering and renaming the inbox one step. Adoption takes the lock too, so that a file
    /// which is being renamed is not missed when the next number is chosen.
    ///
    /// Only the order and the ids of scripts' plain lines depend on the lock. So the wait is short, and the caller goes
    /// on without the lock if the holder is stopped.
    pub(crate) fn claiming_turn(&self) -> Option<File> {
        self.own.in_spool(|spool| spool.lock("claiming", Duration::from_millis(200))).ok()
    }

    /// A number for `inbox` that sorts behind every earlier claim, even if the clock has stepped back since.
    pub(crate) fn next_claim_number(&self, inbox: &File) -> Result<u64> {
        let surveyed = self.own.mailbox.survey.as_ref().and_then(|survey| survey.inflight_of(self.own, Some(inbox)));
        Ok(InflightName::number_after(surveyed.map_or_else(|| self.inflight_names(), Ok)?.last(), self.own.clock()))
    }

    pub(crate) fn inflight_names(&self) -> Result<Vec<InflightName>> {
        let mut names: Vec<_> =
            self.own.root().list(&self.own.name("inflight."))?.into_iter().map(InflightName::parse).collect();
        names.sort();
        Ok(names)
    }

    /// Visits every line in the inbox and the inflight files, oldest file first. A line may be visited twice, but no
    /// line is missed: the inbox is opened before the inflight files are listed, and the listing is repeated if a file
    /// was renamed meanwhile.
    pub(crate) fn scan(&self, visit: &mut Visitor<'_>) -> Result<()> {
        let inbox = optional(self.own.root().open(&self.own.name("inbox"), READ))?;
        let mut surveyed =
            self.own.mailbox.survey.as_ref().and_then(|survey| survey.inflight_of(self.own, inbox.as_ref()));
        let (mut done, mut inbox_was_read) = (HashSet::new(), false);
        for _ in 0..5 {
            let mut vanished = false;
            for file in surveyed.take().map_or_else(|| self.inflight_names(), Ok)? {
                if done.insert(file.name.clone()) {
                    match optional(self.own.root().open(&file.name, READ)) {
                        Ok(Some(handle)) => {
                            inbox_was_read |=
                                inbox.as_ref().is_some_and(|inbox| self.own.root().holds(&file.name, inbox));
                            self.scan_file(&handle, file, visit)?;
                        }
                        Ok(None) => vanished = true,
                        // A symlink or special file was never an inbox, so skip it.
                        Err(Error::Untrusted { .. }) => {}
                        Err(error) => return Err(error),
                    }
                }
            }
            if !vanished {
                break;
            }
        }
        // If the inbox was claimed during the scan, its lines were already read from the inflight file. Reading the
        // file again as the inbox would give each plain line a second id.
        match inbox {
            Some(inbox) if !inbox_was_read => {
                self.scan_file(&inbox, InflightName { n: UNCLAIMED, name: self.own.name("inbox") }, visit)
            }
            _ => Ok(()),
        }
    }

    fn scan_file(&self, handle: &File, file: InflightName, visit: &mut Visitor<'_>) -> Result<()> {
        let file = Arc::new(file);
        let failed = |source| self.own.root().error(&file.name, source);
        let mut lines = Lines::new(handle, self.own, file.n, 0, Writers::MayGoOn).map_err(failed)?;
        loop {
            let place = Place { file: Arc::clone(&file), offset: lines.offset };
            match lines.next().map_err(failed)? {
                Some(entry) => visit(entry, place)?,
                None => return Ok(()),
            }
        }
    }

    /// Whether the session's inbox holds anything.
    pub fn has_unclaimed_mail(&self) -> bool {
        self.own.root().stat(&self.own.name("inbox")).is_some_and(|stat| stat.st_size > 0)
    }

    pub fn path(&self) -> PathBuf {
        self.own.root().path().join(self.own.name("inbox"))
    }
}
