//! Finding Qwen Code's failed requests. Only telemetry records them, which newer clients keep in a separate file.

use std::iter::Peekable;

use session_core::json::Object;
use session_core::{Millis, Source};

/// Errors with their times, the oldest first.
pub(super) type Failures = Peekable<std::vec::IntoIter<(Millis, String)>>;

/// The error in a telemetry record, if the record reports a failure of the session's own request, not a subagent's.
pub(super) fn error_in(record: &Object<'_>) -> Option<String> {
    let event = record.child("systemPayload").child("uiEvent");
    let is_own = || event.word("prompt_id").contains("########") && !event.get("subagent_name").is_present();
    (event.word("event.name") == "qwen-code.api_error" && is_own()).then(|| event.string("error_message"))
}

/// The errors in the side file of `transcript` that came after `since`.
pub(super) fn after(transcript: &Source, since: Millis) -> Failures {
    transcript.side_file().map(|telemetry| read_back(&telemetry, since)).unwrap_or_default().into_iter().peekable()
}

fn read_back(telemetry: &Source, since: Millis) -> Vec<(Millis, String)> {
    let mut failures = Vec::new();
    for mut window in telemetry.windows() {
        let mut reaches_back = false;
        failures.clear();
        let read = telemetry.records(&mut window, u64::MAX, &mut |record| match record.get("timestamp").time() {
            Some(time) if time > since => failures.extend(error_in(record).map(|error| (time, error))),
            time => reaches_back |= time.is_some(),
        });
        if reaches_back || read.is_err() {
            break;
        }
    }
    failures
}
