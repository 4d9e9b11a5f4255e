//! `top`'s state, and what each key does to it.

use ccmail::address::Target;
use ccmail::failure::{Failure, Result};
use ccmail::output::local;
use ccmail::post::{Author, Letter, Outcome, Post};
use ccmail::reach;
use ccmail::world::{PEERS, World};
use mailbox_core::{Message, MessageId, SessionId, frame, text};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use session_core::Conversation;

use super::snapshot::Snapshot;
use crate::traffic;

const MAX_TURNS: usize = 200;
const MAX_DRAFT_BYTES: usize = 64 << 10;
const PAGE: isize = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pane {
    Sessions,
    Traffic,
}

enum Subject {
    Conversation(SessionId),
    Thread(MessageId),
}

/// A conversation or a thread that has been opened.
pub struct Reader {
    subject: Subject,
    pub title: String,
    /// Each passage's heading and text, oldest first.
    pub passages: Vec<(String, String)>,
    /// Lines scrolled back from the end.
    pub back: usize,
}

pub struct Draft {
    pub to: Target,
    pub text: String,
}

pub struct App<'a> {
    world: &'a World,
    pub snapshot: Option<Snapshot>,
    pub pane: Pane,
    /// The selected row of each pane, and the first that is in view.
    pub selected: [usize; 2],
    pub first: [usize; 2],
    pub reader: Option<Reader>,
    pub draft: Option<Draft>,
    pub notice: Option<String>,
}

impl<'a> App<'a> {
    pub fn new(world: &'a World) -> App<'a> {
        App {
            world,
            snapshot: None,
            pane: Pane::Sessions,
            selected: [0; 2],
            first: [0; 2],
            reader: None,
            draft: None,
            notice: None,
        }
    }

    /// The selection stays on its row as rows move, unless it was at the top.
    pub fn update(&mut self, new: Snapshot) {
        if let Some(old) = &self.snapshot {
            let [lane, message] = self.selected;
            let lane = old
                .lanes
                .get(lane)
                .filter(|_| lane > 0)
                .and_then(|old| new.lanes.iter().position(|lane| lane.row.id == old.row.id));
            let message = old
                .mail
                .get(message)
                .filter(|_| message > 0)
                .and_then(|(old, _)| new.mail.iter().position(|(message, _)| message.id() == old.id()));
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
            (KeyCode::Char('w'), None) => self.draft = self.addressee().map(|to| Draft { to, text: String::new() }),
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
        self.snapshot.as_ref()?.mail.get(self.selected[Pane::Traffic as usize]).map(|(message, _)| message)
    }

    /// The session that is open or selected. In the traffic, that is a message's recipient.
    fn addressee(&self) -> Option<Target> {
        let snapshot = self.snapshot.as_ref()?;
        let id = match (self.reader.as_ref().map(|reader| &reader.subject), self.pane) {
            (Some(Subject::Conversation(id)), _) => id,
            (Some(Subject::Thread(thread)), _) => {
                &snapshot.mail.iter().rfind(|(message, _)| traffic::thread_of(message) == thread)?.0.envelope.to
            }
            (None, Pane::Sessions) => &snapshot.lanes.get(self.selected[Pane::Sessions as usize])?.row.id,
            (None, Pane::Traffic) => &self.message()?.envelope.to,
        };
        let title = snapshot
            .lanes
            .iter()
            .find(|lane| lane.row.id == *id)
            .map(|lane| lane.row.label())
            .filter(|label| !label.is_empty());
        Some(Target { title, ..Target::of(id.clone()) })
    }

    fn open(&mut self) {
        let opened = match self.pane {
            Pane::Sessions => self.addressee().map(|target| (target.to_string(), Subject::Conversation(target.id))),
            Pane::Traffic => self
                .message()
                .map(traffic::thread_of)
                .map(|thread| (format!("Thread {thread}"), Subject::Thread(thread.clone()))),
        };
        self.reader = opened.map(|(title, subject)| Reader { subject, title, passages: Vec::new(), back: 0 });
        self.reread();
    }

    fn reread(&mut self) {
        let (Some(reader), Some(snapshot)) = (&mut self.reader, &self.snapshot) else { return };
        let clock = |time: Option<u64>| time.map_or(String::new(), |time| local(time, "%H:%M "));
        reader.passages = match &reader.subject {
            Subject::Conversation(id) => {
                let source = snapshot
                    .lanes
                    .iter()
                    .find(|lane| lane.row.id == *id)
                    .and_then(|lane| lane.row.session.as_ref()?.transcript());
                let turns = source
                    .and_then(|source| Conversation::tail(source, PEERS, false, MAX_TURNS, |_| true).ok())
                    .map_or(Vec::new(), |tail| tail.turns);
                let heading = |turn: &session_core::Turn| {
                    format!("{}{}{}", clock(turn.time), turn.role, if turn.abandoned { " (abandoned)" } else { "" })
                };
                turns
                    .iter()
                    .skip(turns.len().saturating_sub(MAX_TURNS))
                    .map(|turn| (heading(turn), turn.text.clone()))
                    .collect()
            }
            Subject::Thread(thread) => {
                let mailbox = self.world.mailbox().ok().flatten();
                let passage = |(message, start): &(Message, String)| {
                    let (envelope, state) = (&message.envelope, message.status.state);
                    let heading = format!(
                        "{}{} → {} · {state} · {}",
                        clock(Some(envelope.sent_at)),
                        frame::sender(&envelope.from),
                        envelope.to.short(),
                        envelope.id
                    );
                    (
                        heading,
                        mailbox
                            .as_ref()
                            .and_then(|mailbox| traffic::body(mailbox, message))
                            .unwrap_or_else(|| start.clone()),
                    )
                };
                snapshot
                    .mail
                    .iter()
                    .rev()
                    .filter(|(message, _)| traffic::thread_of(message) == thread)
                    .map(passage)
                    .collect()
            }
        };
    }

    /// Sends the draft as the person at the terminal. It is kept if that fails.
    fn send(&mut self) -> Result<String> {
        let Some(draft) = &mut self.draft else { return Ok(String::new()) };
        text::check(draft.text.as_bytes()).map_err(Failure::no)?;
        let author = Author::new(self.world, None, None);
        let outcome =
            Post::new(self.world, &author, Letter { body: draft.text.as_bytes(), force: true, ..Letter::default() })?
                .send(&mut draft.to)?;
        let said = match outcome {
            Outcome::Posted(posted) if posted.reach != reach::Reach::None => {
                format!("✓ accepted for {} as {}", draft.to, posted.message.id())
            }
            Outcome::Posted(posted) => format!("⏸ queued for {}: {}", draft.to, reach::explain(&posted.presence)),
            Outcome::Unreachable(presence) => return Err(Failure::no(reach::explain(&presence))),
        };
        self.draft = None;
        Ok(said)
    }
}
