//! What has changed in the mail that the mailbox remembers. Of each message it keeps only a hash and a state.

use std::collections::{BTreeSet, HashMap, HashSet};

use mailbox_core::evidence::hash;
use mailbox_core::internal::{Admission, Claimed, Endpoint, Kind, Layout, Message, SessionMailbox};
use mailbox_core::time::{Millis, distance, now};
use mailbox_core::{Mailbox, MessageId, State};

use crate::context::Context;
use crate::failure::Result;
use crate::receipts::recipient::Recipient;
use crate::showing::viewer::Viewer;

/// A longer body is not read for a listing.
const MAX_LISTED_BYTES: u64 = 256 << 10;
/// File times are coarse, so a folder that changed this recently is looked at again.
const TIME_GRAIN_MS: u64 = 2000;

pub struct Traffic {
    context: Context,
    sessions: HashMap<Endpoint, SessionTraffic>,
    /// Questions that have just been replied to. Even a final one then changes, to `answered`.
    questions: Vec<MessageId>,
    /// What could not be read in the last update.
    pub faults: Vec<String>,
}

#[derive(Default)]
struct SessionTraffic {
    /// The last state that was reported, under the hash of the message's id.
    reported: HashMap<u64, State>,
    open: Vec<MessageId>,
    /// Its transcript, as far as it has been read, while it has open messages.
    recipient: Option<Box<Recipient>>,
    /// The time of its spool folder at the last listing, if that was old enough to be trusted.
    listed: Option<Millis>,
}

impl Traffic {
    pub fn new(context: &Context) -> Traffic {
        Traffic {
            context: context.for_many_sessions(),
            sessions: HashMap::new(),
            questions: Vec::new(),
            faults: Vec::new(),
        }
    }

    /// Catches up, and calls `changed`, in no order, with each message that is new or in a new state.
    pub fn update(&mut self, mailbox: &Mailbox, mut changed: impl FnMut(Message)) -> Result<()> {
        self.context.finder.forget_lookups();
        self.faults.clear();
        let (is_first, mut questions) = (self.sessions.is_empty(), Vec::new());
        let (with_lines, sessions) = (mailbox.sessions_with_lines()?, mailbox.sessions()?);
        self.sessions.retain(|session, _| sessions.contains(session));
        for session in sessions {
            let session_mailbox = mailbox.for_session(&session);
            let mut report = |message: Message| {
                questions.extend(message.envelope.re.clone().filter(|_| !is_first));
                changed(message);
            };
            let updated = self.sessions.entry(session).or_default().update(
                &self.context,
                &session_mailbox,
                &with_lines,
                &mut report,
            );
            self.faults.extend(updated.err().map(|failure| failure.message));
        }
        // A reply is stored a moment before its question is marked, so each question is looked at in two updates.
        let earlier = std::mem::replace(&mut self.questions, questions.clone());
        for id in earlier.into_iter().chain(questions) {
            let key = hash(id.as_str());
            for (session, traffic) in self.sessions.iter_mut().filter(|(_, one)| one.reported.contains_key(&key)) {
                if let Ok(Some(question)) = mailbox.for_session(session).records().read(&id) {
                    note(&mut traffic.reported, question, &mut changed);
                }
            }
        }
        Ok(())
    }
}

impl SessionTraffic {
    fn update(
        &mut self,
        context: &Context,
        session_mailbox: &SessionMailbox,
        with_lines: &BTreeSet<Endpoint>,
        changed: &mut impl FnMut(Message),
    ) -> Result<()> {
        let mut pending = if with_lines.contains(session_mailbox.session()) {
            session_mailbox.inbox().pending()?
        } else {
            Vec::new()
        };
        let mut settled = Ok(());
        if pending.is_empty() {
            self.recipient = None;
        } else {
            let recipient = self
                .recipient
                .get_or_insert_with(|| Box::new(Recipient::new(context, session_mailbox.session(), None)));
            settled = recipient.record_receipts(session_mailbox, &mut pending);
        }
        let was_open = std::mem::replace(&mut self.open, pending.iter().map(|message| message.id().clone()).collect());
        pending.into_iter().for_each(|message| note(&mut self.reported, message, changed));
        let open: HashSet<&MessageId> = self.open.iter().collect();
        for id in was_open.iter().filter(|id| !open.contains(id)) {
            if let Some(message) = session_mailbox.records().read(id)? {
                note(&mut self.reported, message, changed);
            }
        }

        let last_change = session_mailbox.last_change();
        if last_change.is_none() || last_change != self.listed {
            let mut known: HashSet<u64> = HashSet::new();
            known.extend(self.reported.keys());
            let mut late = Vec::new();
            session_mailbox.inbox().visit_history(
                |id| !known.contains(&hash(id.as_str())),
                |message| {
                    late.extend((!message.status.is_final()).then(|| message.id().clone()));
                    note(&mut self.reported, message, changed);
                },
            )?;
            self.open.append(&mut late);
            self.listed = last_change.filter(|&at| distance(at).as_millis() > TIME_GRAIN_MS.into() && at <= now());
        }
        settled
    }
}

fn note(reported: &mut HashMap<u64, State>, message: Message, changed: &mut impl FnMut(Message)) {
    let (key, state) = (hash(message.id().as_str()), message.status.state);
    if message.status.moved_to.is_some() {
        reported.remove(&key);
    } else if reported.insert(key, state) != Some(state) && message.envelope.kind != Kind::Ping {
        changed(message);
    }
}

/// What a listing has in place of a message's text.
#[derive(Clone)]
pub enum Listed {
    Text {
        text: String,
        repeat: bool,
    },
    /// The caller is its recipient, and must not be shown it.
    Withheld,
    /// It is too long, has gone, or could not be recorded as shown.
    Omitted,
}

/// A message's text for a listing, which is no way around the reader's own inbound policy.
pub fn list(viewer: &mut Viewer, message: &mut Message, layout: Layout) -> Listed {
    if message.envelope.size > MAX_LISTED_BYTES {
        return Listed::Omitted;
    }
    match viewer.glimpse(message, layout).map(|(_, claimed)| claimed) {
        Ok(Claimed::Yes(parcel)) => Listed::Text { text: parcel.text, repeat: parcel.repeat },
        Ok(Claimed::No(Admission::Withheld | Admission::Withdrawn)) => Listed::Withheld,
        Ok(Claimed::No(_)) | Err(_) => Listed::Omitted,
    }
}

impl Listed {
    /// The text, labelled if it is a repeat, or else what stands for it.
    pub fn describe(self, message: &Message) -> String {
        match self {
            Listed::Text { text, repeat: true } => format!("[redelivered] {text}"),
            Listed::Text { text, repeat: false } => text,
            Listed::Withheld => format!("[{} bytes, not shown to this session]", message.envelope.size),
            Listed::Omitted => format!("[{} bytes: ccmail show {}]", message.envelope.size, message.id()),
        }
    }
}
