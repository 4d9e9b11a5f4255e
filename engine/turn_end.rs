//! A turn end: how a session's work has ended for now. The session is done, blocked, failed or stopped.

use std::fmt;
use std::time::Duration;

use mailbox_core::internal::Message;
use mailbox_core::text::one_line;
use mailbox_core::time::Millis;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use session_core::{Activity, Report, Session, Status};

/// A failed turn is blamed on a message if the message was last pushed at most this long before the failure.
const PUSH_TO_FAILURE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TurnEndKind {
    Done,
    /// The session shows a dialog, and waits for its human.
    Blocked,
    /// The session's last turn ended in an API error.
    Failed,
    Stopped,
}

impl fmt::Display for TurnEndKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Identifies one turn end of a session, so that the next turn end can be told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TurnEndMark {
    pub kind: TurnEndKind,
    pub since: Millis,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TurnEnd {
    pub mark: TurnEndMark,
    /// The session's last words, its question to its human, or its error.
    pub detail: String,
    /// The API error that ended the session's last turn, even if the session has stopped since.
    pub error: Option<String>,
    /// Whether the last turn was cut short: the human cancelled the turn, or the session stopped in the middle of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub interrupted: bool,
}

impl TurnEnd {
    /// The turn end of `session`, or `None` if the session is busy or its status is unknown. `pending` is the session's
    /// mail whose state is not final.
    pub fn of(session: &Session, activity: &Activity, pending: &[Message]) -> Option<TurnEnd> {
        let client = session.clients.iter().find(|client| client.status.is_none_or(|status| status == session.status));
        let reported_at = match &session.report {
            // While a subagent's dialog is open, the parent's transcript can move on. Use only the time at which a hook
            // reported the dialog, so that the dialog does not look new each time.
            Some(report) if report.subagent.is_some() && activity.question().is_none() => Some(report.at),
            report => report.as_ref().map(|report| report.at).max(activity.moved_at),
        };
        let status_at = client.and_then(|client| client.status_at);
        let moved_at = activity.moved_at.or(status_at).unwrap_or(0);
        // Some clients record nothing of a turn that is cancelled before its first reply.
        let is_unfinished = activity.in_turn && (activity.owes_reply || !activity.open_calls.is_empty());
        let interrupted =
            (activity.was_cancelled || is_unfinished) && session.status != Status::Waiting && activity.error.is_none();
        let outcome = || match &activity.last_call {
            Some(call) if interrupted => call.to_string(),
            _ if interrupted => String::new(),
            _ => activity.words_of_last_turn().unwrap_or_default().to_owned(),
        };
        let (kind, since, detail) = match (session.status, &activity.error) {
            (Status::Busy | Status::Unknown, _) => return None,
            (Status::Waiting, _) => {
                (TurnEndKind::Blocked, status_at.or(reported_at).unwrap_or(0), blocked_on(session, activity))
            }
            (Status::Idle, Some(error)) => (TurnEndKind::Failed, first_attempt(moved_at, pending), error.clone()),
            (Status::Idle, None) => (TurnEndKind::Done, moved_at, outcome()),
            (Status::Stopped, error) => (TurnEndKind::Stopped, moved_at, error.clone().unwrap_or_else(outcome)),
        };
        Some(TurnEnd { mark: TurnEndMark { kind, since }, detail, error: activity.error.clone(), interrupted })
    }

    /// Whether any turn led to this turn end. False for a session that was never prompted.
    pub fn is_of_turn(&self) -> bool {
        !self.detail.is_empty() || self.interrupted
    }

    /// The kind of turn end as one word. A cancelled turn is "interrupted", so that nobody takes it for "done".
    pub fn word(&self) -> String {
        if self.interrupted && self.mark.kind == TurnEndKind::Done {
            "interrupted".to_owned()
        } else {
            self.mark.kind.to_string()
        }
    }

    /// Corrects the turn end of an id whose conversation `/clear` has continued under a new id. The old id looks
    /// stopped but the conversation is not, so `Stopped` becomes `Done` or `Failed`. `None` if the old id had no turn.
    pub fn before_clear(self) -> Option<TurnEnd> {
        let kind = match self.mark.kind {
            _ if !self.is_of_turn() => return None,
            TurnEndKind::Stopped if self.error.is_some() => TurnEndKind::Failed,
            TurnEndKind::Stopped => TurnEndKind::Done,
            kind => kind,
        };
        Some(TurnEnd { mark: TurnEndMark { kind, ..self.mark }, ..self })
    }

    /// `detail` on one line of at most `limit` characters, after a label such as "Its last words".
    pub fn remark(&self, limit: usize) -> Option<String> {
        let what = match self.mark.kind {
            _ if self.interrupted && self.detail.is_empty() => return Some("Its last turn was cut short".to_owned()),
            _ if self.interrupted => "Its last turn was cut short, at",
            _ if self.detail.trim().is_empty() => return None,
            TurnEndKind::Blocked => "It waits for its human, not for mail",
            _ if self.error.is_some() => "Its last turn failed",
            _ => "Its last words",
        };
        Some(format!("{what}: {}", one_line(&self.detail, limit)))
    }
}

/// What a waiting session is blocked on: its question to its human, or else the tool call that needs consent.
pub fn blocked_on(session: &Session, activity: &Activity) -> String {
    if let Some(question) = activity.question() {
        return question.to_owned();
    }
    if let Some(subject) = session.report.as_ref().and_then(Report::subject) {
        return subject.to_owned();
    }
    let reason = session.clients.iter().find_map(|client| client.waiting_for.clone());
    let call = activity.open_calls.last().map(ToString::to_string);
    reason.into_iter().chain(call).collect::<Vec<_>>().join(": ")
}

/// When a failure began. Mail whose turn fails is pushed again, and the next turn fails too. All such turns count as
/// one failure, dated from when the mail was sent.
fn first_attempt(failed_at: Millis, pending: &[Message]) -> Millis {
    let prompted = |message: &&Message| {
        let status = &message.status;
        message.envelope.sent_at <= failed_at
            && status.may_have_prompted()
            && status.changed_at + PUSH_TO_FAILURE.as_millis() as u64 >= failed_at
    };
    pending.iter().filter(prompted).map(|message| message.envelope.sent_at).max().unwrap_or(failed_at)
}
