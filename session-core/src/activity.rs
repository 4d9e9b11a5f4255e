//! What a session is doing, from the end of its transcript.

use crate::error::Result;
use crate::event::{Detail, Event, Millis, Role};
use crate::transcript::Source;

/// The search for a session's last words gives up this far from the end.
const MAX_LOOKBACK_BYTES: u64 = 32 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    id: String,
    pub name: String,
    pub input: String,
    /// Whether it puts a question to the human.
    pub asks: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Activity {
    pub last_words: Option<String>,
    /// Tool calls that have no result yet.
    pub open_calls: Vec<Call>,
    /// Whether the model owes a reply or a tool is running.
    pub in_turn: bool,
    /// When the prompt came, while no turn has ended since.
    pub prompted_at: Option<Millis>,
    pub turn_ended_at: Option<Millis>,
    /// The API error in which the last turn ended.
    pub error: Option<String>,
    /// When the latest prompt, reply or API error came.
    pub moved_at: Option<Millis>,
    /// Whether a prompt or a reply was read. A turn's end alone does not show whether it failed, or when it last moved.
    informed: bool,
}

impl Activity {
    pub fn of(source: &Source) -> Result<Activity> {
        Activity::read_back(source, |activity| activity.last_words.is_some())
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

    /// Whether the last turn was left by a client from before `started_at`, and so is not running.
    pub(crate) fn predates(&self, started_at: Option<Millis>) -> bool {
        self.moved_at.is_some() && self.moved_at < started_at
    }

    /// What an open call asks the human.
    pub fn question(&self) -> Option<&str> {
        self.open_calls.iter().find(|call| call.asks).map(|call| call.input.as_str())
    }

    pub fn add(&mut self, event: &Event) {
        if event.clears_error() {
            self.error = None;
        }
        match event {
            Event::Failed(error, time) => (self.error, self.moved_at) = (Some(error.clone()), time.or(self.moved_at)),
            Event::Said { role: Role::Assistant, text, .. } => self.last_words = Some(text.clone()),
            Event::ShellCommand { time, .. } => self.prompted_at = *time,
            Event::Said { role: Role::Human | Role::Peer, time, .. } => {
                (self.in_turn, self.informed, self.prompted_at, self.moved_at) = (true, true, *time, *time)
            }
            Event::Reply(time) => (self.in_turn, self.informed, self.moved_at) = (true, true, *time),
            Event::Call { id, name, input, asks, .. } => {
                self.open_calls.push(Call { id: id.clone(), name: name.clone(), input: input.clone(), asks: *asks });
            }
            Event::Output { call, .. } => self.open_calls.retain(|open| open.id != *call),
            Event::TurnEnd(time) => {
                (self.in_turn, self.turn_ended_at) = (false, time.or(self.turn_ended_at));
                (self.open_calls, self.prompted_at) = (Vec::new(), None);
            }
            _ => {}
        }
    }
}
