//! `top`'s state, and how each key changes the state.

use std::collections::HashMap;

use ccmail::output::{local, speaker};
use engine::addressing::actor::Claim;
use engine::addressing::name_book::NameBook;
use engine::addressing::reach;
use engine::addressing::target::Target;
use engine::context::{Context, PEERS};
use engine::failure::{Failure, Result};
use engine::history::traffic::{self, Listed};
use engine::powers::person::require_person;
use engine::reachability::Reach;
use engine::reading::unshown::UnshownMail;
use engine::sending::posted::IfUnreachable;
use engine::sending::send::{Recipients, SendEvent, SendRequest, send};
use engine::showing::human;
use engine::showing::viewer::Viewer;
use mailbox_core::internal::{Endpoint, Layout, Message};
use mailbox_core::{MessageId, frame, text};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use session_core::{Conversation, ToolCalls};

use crate::top::far;
use crate::top::snapshot::{Exchange, Lane, Screenful, next_for_human};

const MAX_TURNS: usize = 200;
const MAX_DRAFT_BYTES: usize = 64 << 10;
const PAGE: isize = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pane {
    Sessions,
    Traffic,
}

enum Subject {
    Conversation(Endpoint),
    Thread(MessageId),
}

/// A conversation or a thread that has been opened.
pub struct OpenText {
    subject: Subject,
    pub title: String,
    /// Each passage's heading and text, oldest first.
    pub passages: Vec<(String, String)>,
    /// The full text of each message in the thread, fetched once.
    texts: HashMap<MessageId, String>,
    /// Lines scrolled back from the end.
    pub back: usize,
}

pub struct TypedMessage {
    pub to: Target,
    /// The message that the draft answers.
    pub re: Option<Message>,
    pub text: String,
}

pub struct App<'a> {
    context: &'a Context,
    pub snapshot: Option<Screenful>,
    pub pane: Pane,
    /// For each pane, the index of the selected row, and the index of the first visible row.
    pub selected: [usize; 2],
    pub first: [usize; 2],
    pub reader: Option<OpenText>,
    pub draft: Option<TypedMessage>,
    pub notice: Option<String>,
}

impl<'a> App<'a> {
    pub fn new(context: &'a Context) -> App<'a> {
        App {
            context,
            snapshot: None,
            pane: Pane::Sessions,
            selected: [0; 2],
            first: [0; 2],
            reader: None,
            draft: None,
            notice: None,
        }
    }

    /// Takes a new snapshot. The selection follows its row as rows move, except that a selection at the top stays
    /// there.
    pub fn update(&mut self, new: Screenful) {
        if let Some(old) = &self.snapshot {
            let [lane, message] = self.selected;
            let lane = match old.lanes.get(lane) {
                Some(old) if lane > 0 => new.lanes.iter().position(|lane| lane.row.id == old.row.id),
                _ => None,
            };
            let message = match old.mail.get(message) {
                Some(old) if message > 0 => new.mail.iter().position(|one| one.message.id() == old.message.id()),
                _ => None,
            };
            self.selected = [lane.unwrap_or(0), message.unwrap_or(0)];
        }
        self.snapshot = Some(new);
        self.reread();
    }

    /// Returns false when it is time to quit.
    pub fn press(&mut self, key: KeyEvent) -> bool {
        self.notice = None;
        let control = key.modifiers.contains(KeyModifiers::CONTROL);
        match (key.code, &mut self.draft) {
            (KeyCode::Char('c'), _) if control => return false,
            (KeyCode::Esc, Some(_)) => self.draft = None,
            (KeyCode::Enter, Some(_)) => {
                self.notice = Some(self.send().unwrap_or_else(|failure| format!("✗ {}", failure.message)))
            }
            (KeyCode::Backspace, Some(draft)) => _ = draft.text.pop(),
            (KeyCode::Char('u'), Some(draft)) if control => draft.text.clear(),
            (KeyCode::Char(character), Some(_)) if !control => self.write(&character.to_string()),
            (_, Some(_)) => {}
            (KeyCode::Char('q') | KeyCode::Esc, None) if self.reader.is_some() => self.reader = None,
            (KeyCode::Char('q'), None) => return false,
            (KeyCode::Char('w'), None) => self.start_draft(),
            (KeyCode::Tab | KeyCode::BackTab, None) if self.reader.is_none() => {
                self.pane = if self.pane == Pane::Sessions { Pane::Traffic } else { Pane::Sessions }
            }
            (KeyCode::Enter, None) if self.reader.is_none() => self.open(),
            (KeyCode::Up | KeyCode::Char('k'), None) => self.scroll(-1),
            (KeyCode::Down | KeyCode::Char('j'), None) => self.scroll(1),
            (KeyCode::PageUp, None) => self.scroll(-PAGE),
            (KeyCode::PageDown, None) => self.scroll(PAGE),
            (KeyCode::Home | KeyCode::Char('g'), None) => self.scroll(-isize::MAX),
            (KeyCode::End | KeyCode::Char('G'), None) => self.scroll(isize::MAX),
            _ => {}
        }
        true
    }

    pub fn write(&mut self, text: &str) {
        match &mut self.draft {
            Some(draft) if draft.text.len() + text.len() <= MAX_DRAFT_BYTES => {
                draft.text += &text.replace("\r\n", "\n").replace('\r', "\n")
            }
            Some(_) => self.notice = Some("✗ that is over 64 KiB. Send it with: ccsend SESSION --file PATH".to_owned()),
            None => {}
        }
    }

    fn scroll(&mut self, by: isize) {
        match (&mut self.reader, &self.snapshot) {
            (Some(reader), _) => reader.back = reader.back.saturating_add_signed(-by),
            (None, Some(snapshot)) => {
                let (rows, selected) = (
                    [snapshot.lanes.len(), snapshot.mail.len()][self.pane as usize],
                    &mut self.selected[self.pane as usize],
                );
                *selected = selected.saturating_add_signed(by).min(rows.saturating_sub(1));
            }
            (None, None) => {}
        }
    }

    fn message(&self) -> Option<&Message> {
        self.snapshot.as_ref()?.mail.get(self.selected[Pane::Traffic as usize]).map(|one| &one.message)
    }

    /// The selected session, if the sessions pane has the focus and no conversation or thread is open.
    pub fn lane(&self) -> Option<&Lane> {
        let lanes = &self.snapshot.as_ref()?.lanes;
        if self.pane != Pane::Sessions || self.reader.is_some() {
            return None;
        }
        lanes.get(self.selected[Pane::Sessions as usize])
    }

    /// The mail to `@human` that is open or selected, or that the selected session has sent.
    pub fn question(&self) -> Option<&Message> {
        let snapshot = self.snapshot.as_ref()?;
        let mut to_human =
            snapshot.mail.iter().map(|one| &one.message).filter(|message| message.envelope.to.is_person());
        let lane_of = |id: &Endpoint| snapshot.lanes.iter().find(|lane| lane.row.id == *id);
        match (self.reader.as_ref().map(|reader| &reader.subject), self.lane()) {
            (Some(Subject::Thread(thread)), _) => to_human.find(|message| message.thread() == thread),
            (Some(Subject::Conversation(id)), _) => lane_of(id)?.question.as_ref(),
            (None, Some(lane)) if lane.row.id.is_person() => next_for_human(&snapshot.mail).map(|one| &one.message),
            (None, Some(lane)) => lane.question.as_ref(),
            (None, None) => self.message().filter(|message| message.envelope.to.is_person()),
        }
    }

    /// The result of [`App::question`], if that message has a reply address.
    pub fn answerable(&self) -> Option<&Message> {
        self.question().filter(|question| question.envelope.from.id.is_some())
    }

    fn start_draft(&mut self) {
        let re = self.answerable().cloned();
        let asker = re.as_ref().and_then(|question| question.envelope.from.id.as_ref());
        match asker.map(|asker| self.target(asker)).or_else(|| self.addressee()) {
            Some(to) if to.id.is_person() => {
                self.notice =
                    Some("✗ no reply address here. Select a session, or a question in the traffic".to_owned());
            }
            to => self.draft = to.map(|to| TypedMessage { to, re, text: String::new() }),
        }
    }

    /// The session that is open or selected. For a thread or a message, the session is the recipient.
    fn addressee(&self) -> Option<Target> {
        let snapshot = self.snapshot.as_ref()?;
        let id = match (self.reader.as_ref().map(|reader| &reader.subject), self.pane) {
            (Some(Subject::Conversation(id)), _) => id.clone(),
            (Some(Subject::Thread(thread)), _) => {
                snapshot.mail.iter().rfind(|one| one.message.thread() == thread)?.message.recipient()
            }
            (None, Pane::Sessions) => snapshot.lanes.get(self.selected[Pane::Sessions as usize])?.row.id.clone(),
            (None, Pane::Traffic) => self.message()?.recipient(),
        };
        Some(self.target(&id))
    }

    fn target(&self, id: &Endpoint) -> Target {
        let lane = self.snapshot.iter().flat_map(|snapshot| &snapshot.lanes).find(|lane| lane.row.id == *id);
        Target { title: lane.map(|lane| lane.row.label()).filter(|label| !label.is_empty()), ..Target::of(id.clone()) }
    }

    fn open(&mut self) {
        let message = if self.pane == Pane::Traffic { self.message() } else { self.question() };
        let opened = match message.map(Message::thread) {
            Some(thread) => Some((format!("Thread {thread}"), Subject::Thread(thread.clone()))),
            None if self.pane == Pane::Traffic => None,
            None => self.addressee().map(|target| (target.to_string(), Subject::Conversation(target.id))),
        };
        self.reader = opened.map(|(title, subject)| OpenText {
            subject,
            title,
            passages: Vec::new(),
            texts: HashMap::new(),
            back: 0,
        });
        self.reread();
    }

    fn reread(&mut self) {
        let (Some(reader), Some(snapshot)) = (&mut self.reader, &self.snapshot) else { return };
        let clock = |time: Option<u64>| time.map_or(String::new(), |time| local(time, "%H:%M "));
        reader.passages = match &reader.subject {
            // Read another host's conversation only once, because key presses wait while the host answers.
            Subject::Conversation(id) if id.is_link() && !reader.passages.is_empty() => return,
            Subject::Conversation(id) => {
                let source = snapshot
                    .lanes
                    .iter()
                    .find(|lane| lane.row.id == *id)
                    .and_then(|lane| lane.row.session.as_ref()?.transcript());
                let mut turns = match id.far().map(|(host, id)| far::last_turns(self.context, &host, &id, MAX_TURNS)) {
                    Some(Ok(turns)) => turns,
                    Some(Err(failure)) => return reader.passages.push(("not read".to_owned(), failure.message)),
                    None => source
                        .and_then(|source| {
                            Conversation::tail(source, PEERS, ToolCalls::Omitted, MAX_TURNS, |_| true).ok()
                        })
                        .map_or(Vec::new(), |tail| tail.turns),
                };
                UnshownMail::of_caller(self.context).mask(&mut turns);
                let heading = |turn: &session_core::Turn| clock(turn.time) + &speaker(turn);
                turns
                    .iter()
                    .skip(turns.len().saturating_sub(MAX_TURNS))
                    .map(|turn| (heading(turn), turn.text.clone()))
                    .collect()
            }
            Subject::Thread(thread) => {
                let mailbox = self.context.mailbox().ok().flatten();
                let mut viewer = mailbox.as_ref().map(|mailbox| Viewer::new(self.context, mailbox));
                let names = mailbox.as_ref().map(NameBook::read).unwrap_or_default();
                let texts = &mut reader.texts;
                let passage = |Exchange { message, text: start, .. }: &Exchange| {
                    let (envelope, state) = (&message.envelope, message.status.state);
                    let heading = format!(
                        "{}{} → {} · {state} · {}",
                        clock(Some(envelope.sent_at)),
                        frame::sender(&envelope.from),
                        names.label(&message.recipient()),
                        envelope.id
                    );
                    // Opening mail to `@human` marks that mail as read by the person.
                    if let Some(mailbox) = mailbox.as_ref()
                        && !texts.contains_key(message.id())
                        && let Ok(Some((text, repeat))) = human::read(self.context, mailbox, &mut message.clone())
                    {
                        texts.insert(message.id().clone(), Listed::Text { text, repeat }.describe(message));
                    }
                    if let Some(viewer) = viewer.as_mut()
                        && !texts.contains_key(message.id())
                        && let whole @ Listed::Text { .. } = traffic::list(viewer, &mut message.clone(), Layout::Bare)
                    {
                        texts.insert(message.id().clone(), whole.describe(message));
                    }
                    let body =
                        mailbox.as_ref().map(|mailbox| mailbox.for_session(&envelope.to).bodies().path(&envelope.id));
                    let files = body.iter().flat_map(|body| envelope.attached_paths(body));
                    let files: String = files.map(|(_, path)| format!("\n[attachment: {}]", path.display())).collect();
                    (heading, format!("{}{files}", texts.get(message.id()).unwrap_or(start).trim_end()))
                };
                snapshot.mail.iter().rev().filter(|one| one.message.thread() == thread).map(passage).collect()
            }
        };
    }

    /// Sends the draft as the person at the terminal. If the send fails, the draft is kept.
    fn send(&mut self) -> Result<String> {
        let Some(draft) = &mut self.draft else { return Ok(String::new()) };
        require_person(self.context)?;
        text::check(draft.text.as_bytes()).map_err(Failure::no)?;
        if let Some(question) = &mut draft.re {
            // Mark the question as read, because it was on the screen while the answer was typed.
            human::read(self.context, &self.context.create_mailbox()?, question)?;
        }
        let request = SendRequest {
            to: Recipients::Picked(&draft.to),
            actor: Some(&Claim::Address(Endpoint::Person)),
            body: Some(draft.text.as_bytes()),
            re: draft.re.as_ref().map(Message::id),
            if_unreachable: IfUnreachable::Queue,
            ..SendRequest::default()
        };
        let mut said = String::new();
        send(self.context, &request, &mut |to, event, _| {
            if let SendEvent::Posted(_, posted) = event {
                said = match posted.reach {
                    Reach::None => format!("⏸ queued for {to}: {}", reach::explain(&posted.presence)),
                    Reach::Live | Reach::NextTurn => format!("✓ accepted for {to} as {}", posted.message.id()),
                };
            }
        })?;
        self.draft = None;
        Ok(said)
    }
}
