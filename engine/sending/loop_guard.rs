//! The loop guard: counts the messages in a chain of mail in which no human spoke and no session did any work.

use std::time::Duration;

use mailbox_core::internal::SessionMailbox;
use mailbox_core::time::distance;
use session_core::Source;

use crate::activity::work::has_worked;

/// If no transcript can show whether the session has worked, a pause this long is taken to break the chain.
const BLIND_PAUSE: Duration = Duration::from_secs(600);

/// The position in its chain of the next message from the session that owns `own`. 1 starts a new chain.
pub fn next_hop(own: &SessionMailbox, transcript: Option<&Source>) -> u32 {
    let Some((hops, at)) = own.intake().latest_hops() else { return 1 };
    // If `at` is in the future, the clock has stepped back, and the transcript's times cannot be compared with `at`.
    let transcript = if at <= mailbox_core::time::now() { transcript } else { None };
    let broken = transcript
        .filter(|source| source.agent.confirms())
        .and_then(|source| has_worked(source, at))
        .unwrap_or_else(|| distance(at) > BLIND_PAUSE);
    if broken { 1 } else { hops.saturating_add(1) }
}
