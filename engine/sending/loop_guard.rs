//! The loop guard: counting how far a chain of mail has gone with no human and no work in it.

use std::time::Duration;

use mailbox_core::internal::SessionMailbox;
use mailbox_core::time::distance;
use session_core::Source;

use crate::activity::work::has_worked;

/// Without a transcript to consult, a pause this long is taken to have broken the chain.
const BLIND_PAUSE: Duration = Duration::from_secs(600);

/// The hop count of the next message from the session that owns `own`.
pub fn next_hop(own: &SessionMailbox, transcript: Option<&Source>) -> u32 {
    let Some((hops, at)) = own.intake().latest_hops() else { return 1 };
    // After the clock has stepped back, the transcript's times cannot be compared with that one.
    let transcript = transcript.filter(|_| at <= mailbox_core::time::now());
    let broken = transcript
        .filter(|source| source.agent.confirms())
        .and_then(|source| has_worked(source, at))
        .unwrap_or_else(|| distance(at) > BLIND_PAUSE);
    if broken { 1 } else { hops.saturating_add(1) }
}
