//! When to tell a session that it has mail, on a channel that may carry nothing else.

use std::time::Duration;

use mailbox_core::internal::{MAX_HANDOVERS, Message, RecordEvent, SessionMailbox};
use mailbox_core::time::distance;

use crate::failure::Result;

/// Marks the queued messages that may wake as announced, and says whether a notice has to go out for that to be true.
///
/// One notice covers all that arrives until the session fetches its mail. It is repeated only when `repeat_after` is
/// given, which a caller does for an idle session, and that long has passed.
pub fn announce(
    session_mailbox: &SessionMailbox,
    queued: &mut [&mut Message],
    repeat_after: Option<Duration>,
) -> Result<bool> {
    let announced = || {
        queued.iter().filter(|message| message.status.notices > 0).map(|message| distance(message.status.changed_at))
    };
    let outstanding = announced().next().is_some();
    let ignored = repeat_after.is_some_and(|timeout| announced().any(|age| age >= timeout));
    let mut owed = false;
    for message in queued.iter_mut().filter(|message| message.wakes()) {
        if ignored && message.status.notices >= MAX_HANDOVERS {
            session_mailbox.record(message, RecordEvent::Unconfirmed)?;
        } else if ignored || message.status.notices == 0 {
            owed |= session_mailbox.record(message, RecordEvent::Noticed)? && (ignored || !outstanding);
        }
    }
    Ok(owed)
}
