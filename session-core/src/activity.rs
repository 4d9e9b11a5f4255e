//! Works out what a session is doing from the end of its transcript.

use crate::conversation::{Peers, split_app_context};
use crate::error::Result;
use crate::event::{Detail, Event, Millis, Role};
use crate::transcript::Source;

/// The search for a session's last words gives up this many bytes from the end of the transcript.
const MAX_LOOKBACK_BYTES: u64 = 32 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    id: String,
    pub name: String,
    pub input: String,
    /// Whether the tool call puts a question to the human.
    pub asks: bool,
}

impl std::fmt::Display for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.name, self.input)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Activity {
    pub last_words: Option<String>,
    /// The latest prompt from the human, or else the latest from a peer.
    last_prompt: Option<(Role, String)>,
    /// Tool calls that have no result yet.
    pub open_calls: Vec<Call>,
    /// Whether the model owes a reply or a tool is running.
    pub in_turn: bool,
    /// When the latest prompt came. `None` once a turn has ended after that prompt.
    pub prompted_at: Option<Millis>,
    pub turn_ended_at: Option<Millis>,
    /// The API error in which the last turn ended.
    pub error: Option<String>,
    /// When the latest prompt, reply or API error came.
    pub moved_at: Option<Millis>,
    /// The time of the latest event that cannot happen while a dialog is open or the client is idle. A hook's report
    /// from before this time is out of date.
    pub(crate) changed_at: Option<Millis>,
    /// Whether the human cancelled the last turn.
    pub was_cancelled: bool,
    /// Whether the model has been given something since its last reply.
    pub owes_reply: bool,
    /// The last tool call of the last turn, whether or not the call finished.
    pub last_call: Option<Call>,
    /// The ids of the open dialogs.
    dialogs: Vec<String>,
    /// When the client last recorded the start of a turn. A turn that the client starts by itself has no prompt.
    pub turn_started_at: Option<Millis>,
    has_moved_in_turn: bool,
    has_ended_since_words: bool,
    are_words_of_earlier_turn: bool,
    /// Whether reading has gone back far enough to meet a prompt or a reply. A turn end alone does not show whether the
    /// turn failed, or when the model was last prompted or replied.
    informed: bool,
}

impl Activity {
    pub fn of(source: &Source) -> Result<Activity> {
        Activity::read_back(source, |activity| activity.last_words.is_some())
    }

    /// As [`Activity::of`], reading back to the latest prompt too.
    pub fn with_prompt(source: &Source) -> Result<Activity> {
        let has_prompt = |activity: &Activity| matches!(activity.last_prompt, Some((Role::Human, _)));
        Activity::read_back(source, |activity| activity.last_words.is_some() && has_prompt(activity))
    }

    /// As [`Activity::of`], reading back only to the latest prompt or reply.
    pub fn briefly(source: &Source) -> Result<Activity> {
        Activity::read_back(source, |activity| activity.informed)
    }

    fn read_back(source: &Source, enough: impl Fn(&Activity) -> bool) -> Result<Activity> {
        let mut activity = Activity::default();
        for mut cursor in source.windows() {
            let far = source.stamp.bytes - cursor.offset() >= MAX_LOOKBACK_BYTES;
            activity = Activity::default();
            source.read(&mut cursor, Detail::Full, &mut |event| activity.add(&event))?;
            if far || enough(&activity) {
                break;
            }
        }
        Ok(activity)
    }

    /// Whether the last turn's latest activity is older than a client that started at `started_at`. Such a turn was
    /// left by an earlier client, and so is not running.
    pub fn predates(&self, started_at: Option<Millis>) -> bool {
        let latest = self.moved_at.max(self.turn_started_at);
        latest.is_some() && latest < started_at
    }

    /// The text of the session's latest prompt. A prompt that is mail is returned with its header.
    pub fn prompt(&self, peers: Peers) -> Option<String> {
        let (role, text) = self.last_prompt.as_ref()?;
        Some(match role {
            Role::Human => split_app_context(text).1.to_owned(),
            _ => (peers.extract)(text).pop().unwrap_or_else(|| text.clone()),
        })
    }

    /// The question that an unfinished tool call puts to the human.
    pub fn question(&self) -> Option<&str> {
        self.open_calls.iter().find(|call| call.asks).map(|call| call.input.as_str())
    }

    pub(crate) fn awaits_human(&self) -> bool {
        !self.dialogs.is_empty() || self.question().is_some()
    }

    /// The model's last words, unless another turn has begun since it said them.
    pub fn words_of_last_turn(&self) -> Option<&str> {
        if self.are_words_of_earlier_turn { None } else { self.last_words.as_deref() }
    }

    fn enter_turn(&mut self, time: Option<Millis>) {
        if !self.in_turn {
            self.last_call = None;
            self.has_moved_in_turn = false;
        }
        self.in_turn = true;
        self.changed_at = self.changed_at.max(time);
    }

    /// Notes that the model was prompted, or replied, at `time`.
    fn work(&mut self, time: Option<Millis>) {
        self.enter_turn(time);
        self.has_moved_in_turn = true;
        self.was_cancelled = false;
        self.are_words_of_earlier_turn |= self.has_ended_since_words;
        self.moved_at = time;
    }

    pub fn add(&mut self, event: &Event) {
        if event.clears_error() {
            self.error = None;
        }
        match event {
            Event::Failed(error, time) => {
                self.error = Some(error.clone());
                self.moved_at = time.or(self.moved_at);
            }
            Event::Said { role: Role::Assistant, text, .. } => {
                self.last_words = Some(text.clone());
                self.has_ended_since_words = false;
                self.are_words_of_earlier_turn = false;
            }
            Event::LocalCommand { time, .. } => self.prompted_at = *time,
            Event::Said { role: role @ (Role::Human | Role::Peer), text, time, .. } => {
                if *role == Role::Human || !matches!(self.last_prompt, Some((Role::Human, _))) {
                    self.last_prompt = Some((*role, text.clone()));
                }
                self.work(*time);
                self.informed = true;
                self.owes_reply = true;
                self.prompted_at = *time;
            }
            // A notice that opens a turn, such as one from a scheduled task, counts as the turn's prompt.
            Event::Said { role: Role::Notice, .. } if self.in_turn && !self.has_moved_in_turn => self.owes_reply = true,
            Event::TurnStart(time) => {
                self.enter_turn(*time);
                self.turn_started_at = *time;
            }
            Event::Reply(time) => {
                self.work(*time);
                self.informed = true;
                self.owes_reply = false;
            }
            Event::Call { id, name, input, asks, .. } => {
                self.open_calls.push(Call { id: id.clone(), name: name.clone(), input: input.clone(), asks: *asks });
                self.last_call = self.open_calls.last().cloned();
            }
            Event::Output { call, time, .. } => {
                self.open_calls.retain(|open| open.id != *call);
                self.owes_reply = true;
                if self.open_calls.is_empty() {
                    self.changed_at = self.changed_at.max(*time);
                }
            }
            Event::DialogOpened(id) => self.dialogs.push(id.clone()),
            Event::DialogClosed(id) => self.dialogs.retain(|open| open != id),
            Event::Cancelled(time) => {
                if self.in_turn && !self.has_moved_in_turn {
                    self.work(*time);
                }
                self.was_cancelled = true;
            }
            Event::TurnEnd(time) => {
                self.in_turn = false;
                self.turn_ended_at = time.or(self.turn_ended_at);
                self.open_calls = Vec::new();
                self.dialogs = Vec::new();
                self.prompted_at = None;
                self.has_ended_since_words = true;
                self.owes_reply = false;
                self.changed_at = self.changed_at.max(*time);
            }
            _ => {}
        }
    }
}
