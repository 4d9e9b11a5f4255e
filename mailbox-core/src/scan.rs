//! Finding a session's messages without claiming them: what waits, and what the mailbox remembers.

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

/// Where a line starts.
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

/// Finds messages again by their ids, for a reader that cannot hold them all.
#[derive(Debug, Default)]
pub struct Index {
    /// Where each line is. `None` until one is needed.
    places: Option<HashMap<MessageId, Place>>,
}

/// One session's inbox and inflight files, and the messages that they lead to.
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
        // It may have been delivered and released since the first look.
        found.map_or_else(|| self.own.records().read(id), |message| Ok(Some(message)))
    }

    /// As [`SessionMailbox::find`], at a cost that does not grow with the backlog when it is called for many messages.
    ///
    /// It finds only those that were sent before `index` was first used.
    pub fn find_indexed(&self, index: &mut Index, id: &MessageId) -> Result<Option<Message>> {
        // Without a spooled body, a message needs the place of its line too.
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
            // Its file has been renamed or released.
            index.places = None;
        }
        self.find(id)
    }

    fn places(&self) -> Result<HashMap<MessageId, Place>> {
        let mut places = HashMap::new();
        self.visit_lines(|_| true, |message| places.extend(message.place.map(|place| (message.envelope.id, place))))?;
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
        // Until its move is finished, a message waits for nobody. Where the mailbox cannot be written, that stays so.
        messages.iter_mut().for_each(|message| drop(self.own.moves().finish_move(message)));
        messages.retain(|message| !message.status.is_final());
        Ok(messages)
    }

    /// Those of the messages that still have a line that `wanted` accepts, in the order of delivery.
    pub(crate) fn unreleased(&self, wanted: impl Fn(&Message) -> bool) -> Result<Vec<Message>> {
        let mut messages = Vec::new();
        self.visit_lines(|_| true, |message| messages.extend(wanted(&message).then_some(message)))?;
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

    /// Visits, once each, the messages that have a line and that `wanted` accepts. Returns the ids of all that have one.
    ///
    /// A script's plain line gets its lasting id from the claim on its file, so an inbox that has any is claimed. An id
    /// that one command prints then names the same message to the next.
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
        // Stopping at the first such line keeps the others behind it.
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

    /// Makes the inbox an inflight file, which the session's watcher adopts, and starts a new inbox.
    pub(crate) fn claim(&self) -> Result<()> {
        let (root, name, _turn) = (self.own.root(), self.own.name("inbox"), self.claiming_turn());
        let Some(inbox) = optional(root.open(&name, READ))? else { return Ok(()) };
        let survey =
            self.own.mailbox.survey.as_ref().filter(|survey| survey.inflight_of(self.own, Some(&inbox)).is_some());
        let claimed = InflightName::new(&self.own.session, &ReaderId::random(), self.next_claim_number(&inbox)?);
        optional(root.rename(&name, &claimed.name))?;
        match root.open(&name, CREATE_NEW) {
            Ok(new) => {
                if let Some(survey) = survey.filter(|_| root.holds(&claimed.name, &inbox)) {
                    survey.note_claim(self.own, claimed, &new);
                }
            }
            Err(error) if error.io_kind() == Some(std::io::ErrorKind::AlreadyExists) => {}
            Err(error) => return Err(error),
        }
        // A sender syncs the folder only if it is the one to create the inbox.
        root.sync()
    }

    /// Makes "number the inbox, then rename it" one step, and keeps adoption from hiding a file from that numbering.
    ///
    /// Only a script's plain lines depend on it, for their order and their ids. So a stopped holder is not waited for.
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

    /// Visits every unreleased line, oldest file first. A line may be visited twice, but none is missed: the inbox is
    /// opened before the inflight files are listed, and the listing is repeated if a file was renamed meanwhile.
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
                        // Whatever it is, it was never an inbox.
                        Err(Error::Untrusted { .. }) => {}
                        Err(error) => return Err(error),
                    }
                }
            }
            if !vanished {
                break;
            }
        }
        // A plain line's id depends on its file's claim, so a claimed inbox must not be read as the inbox too.
        match inbox.filter(|_| !inbox_was_read) {
            Some(inbox) => self.scan_file(&inbox, InflightName { n: UNCLAIMED, name: self.own.name("inbox") }, visit),
            None => Ok(()),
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

    /// Whether its inbox holds anything.
    pub fn has_unclaimed_mail(&self) -> bool {
        self.own.root().stat(&self.own.name("inbox")).is_some_and(|stat| stat.st_size > 0)
    }

    pub fn path(&self) -> PathBuf {
        self.own.root().path().join(self.own.name("inbox"))
    }
}
