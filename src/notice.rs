//! When to tell a session that it has mail, on a channel that may carry nothing else.

use std::time::Duration;

use mailbox_core::time::since;
use mailbox_core::{Event, MAX_HANDOVERS, Message, Slot, State};

use crate::failure::Result;

/// Marks the queued messages as announced, and says whether a notice has to go out for that to be true.
///
/// One notice covers all that arrives until the session fetches its mail. It is repeated only when `repeat_after` is
/// given, which a caller does for an idle session, and that long has passed.
pub fn announce(slot: &Slot, queued: &mut [&mut Message], repeat_after: Option<Duration>) -> Result<bool> {
    let announced =
        || queued.iter().filter(|message| message.status.notices > 0).map(|message| since(message.status.changed_at));
    let outstanding = announced().next().is_some();
    let ignored = repeat_after.is_some_and(|patience| announced().any(|age| age >= patience));
    let mut owed = false;
    for message in queued.iter_mut().filter(|message| message.status.state == State::Queued) {
        if ignored && message.status.notices >= MAX_HANDOVERS {
            slot.record(message, Event::Unconfirmed)?;
        } else if ignored || message.status.notices == 0 {
            owed |= slot.record(message, Event::Noticed)? && (ignored || !outstanding);
        }
    }
    Ok(owed)
}
