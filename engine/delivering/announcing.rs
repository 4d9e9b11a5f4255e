//! When to tell a session that it has mail, on a channel that can carry only a fixed "you have mail" notice.

use std::time::Duration;

use mailbox_core::internal::{Attempts, Message, RecordEvent, SessionMailbox};
use mailbox_core::time::distance;

use crate::failure::Result;

/// What has become of the last notice that told a session of its queued mail.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LastNotice {
    None,
    /// The session may be about to fetch the mail.
    Open,
    /// The session has not fetched the mail within `repeat_after`.
    Ignored,
}

impl LastNotice {
    pub fn of(queued: &[&mut Message], repeat_after: Option<Duration>) -> LastNotice {
        let announced = queued.iter().filter(|message| message.status.was_announced());
        match announced.map(|message| distance(message.status.changed_at)).max() {
            None => LastNotice::None,
            Some(age) if repeat_after.is_some_and(|timeout| age >= timeout) => LastNotice::Ignored,
            Some(_) => LastNotice::Open,
        }
    }
}

/// Marks as announced each queued message that may wake the session. Returns whether the caller has to send a notice.
///
/// One notice covers all the mail that arrives until the session fetches its mail. The notice is repeated only after
/// `repeat_after` has passed, and callers give `repeat_after` only for an idle session.
pub fn announce(
    session_mailbox: &SessionMailbox,
    queued: &mut [&mut Message],
    repeat_after: Option<Duration>,
) -> Result<bool> {
    let last = LastNotice::of(queued, repeat_after);
    let ignored = last == LastNotice::Ignored;
    let mut owed = false;
    for message in queued.iter_mut().filter(|message| message.wakes()) {
        if ignored && message.status.has_used_up(Attempts::Notices) {
            session_mailbox.records().append(message, RecordEvent::Unconfirmed)?;
        } else if ignored || !message.status.was_announced() {
            owed |= session_mailbox.records().append(message, RecordEvent::Noticed)? && last != LastNotice::Open;
        }
    }
    Ok(owed)
}
