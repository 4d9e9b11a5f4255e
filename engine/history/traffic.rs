//! Tracks which messages in the mailbox are new or have changed state. Only a hash and a state are kept per message.

use std::collections::{BTreeSet, HashMap, HashSet};

use mailbox_core::evidence::hash;
use mailbox_core::internal::{Admission, Claimed, Endpoint, Kind, Layout, Message, SessionMailbox};
use mailbox_core::time::{Millis, distance, now};
use mailbox_core::{Mailbox, MessageId, State};

use crate::context::Context;
use crate::failure::Result;
use crate::receipts::recipient::Recipient;
use crate::showing::viewer::Viewer;

/// A listing does not read a body that is longer than this.
const MAX_LISTED_BYTES: u64 = 256 << 10;
/// File times are coarse, so a folder that changed within this time is listed again at the next update.
const TIME_GRAIN_MS: u64 = 2000;

pub struct Traffic {
    context: Context,
    sessions: HashMap<Endpoint, SessionTraffic>,
    /// Questions that have just been replied to. Even a question in a final state can then change to `answered`.
    questions: Vec<MessageId>,
    /// An error message for each session that could not be read in the last update.
    pub faults: Vec<String>,
}

#[derive(Default)]
struct SessionTraffic {
    /// The last state that was reported for each message, keyed by the hash of the message's id.
    reported: HashMap<u64, State>,
    open: Vec<MessageId>,
    /// The session's transcript as read so far. This is kept only while the session has messages that are not final.
    recipient: Option<Box<Recipient>>,
    /// The modification time of the session's spool folder at the last listing, if the time was old enough to trust.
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

    /// Reads what has changed, and calls `changed`, in no set order, with each message that is new or in a new state.
    pub fn update(&mut self, mailbox: &Mailbox, mut changed: impl FnMut(Message)) -> Result<()> {
        self.context.finder.forget_lookups();
        self.faults.clear();
        let (is_first, mut questions) = (self.sessions.is_empty(), Vec::new());
        let (with_lines, sessions) = (mailbox.sessions_with_lines()?, mailbox.sessions()?);
        self.sessions.retain(|session, _| sessions.contains(session));
        for session in sessions {
            let session_mailbox = mailbox.for_session(&session);
            let mut report = |message: Message| {
                if !is_first && let Some(question) = &message.envelope.re {
                    questions.push(question.clone());
                }
                changed(message);
            };
            let updated = self.sessions.entry(session).or_default().update(
                &self.context,
                &session_mailbox,
                &with_lines,
                &mut report,
            );
            if let Err(failure) = updated {
                self.faults.push(failure.message);
            }
        }
        // A reply is stored a moment before its question is marked, so check each question in two successive updates.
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
        for message in pending {
            note(&mut self.reported, message, changed);
        }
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
                    if !message.status.is_final() {
                        late.push(message.id().clone());
                    }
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

/// A message's text in a listing, or the reason why the text is missing.
#[derive(Clone)]
pub enum Listed {
    Text {
        text: String,
        repeat: bool,
    },
    /// The caller is the message's recipient, and must not be shown the message.
    Withheld,
    /// The message is too long, has been deleted, or could not be recorded as shown.
    Omitted,
}

/// A message's text for a listing. The reader's own inbound policy applies, so a listing cannot be used to bypass it.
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
    /// The text, with a label if the message is a repeat, or else a placeholder.
    pub fn describe(self, message: &Message) -> String {
        match self {
            Listed::Text { text, repeat: true } => format!("[redelivered] {text}"),
            Listed::Text { text, repeat: false } => text,
            Listed::Withheld => format!("[{} bytes, not shown to this session]", message.envelope.size),
            Listed::Omitted => format!("[{} bytes: ccmail show {}]", message.envelope.size, message.id()),
        }
    }
}
