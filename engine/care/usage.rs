//! Adds up the tokens that a session has used.

use std::collections::HashMap;

use session_core::{Cursor, Detail, Event, Millis, Session, Source, Usage};

use crate::context::Context;
use crate::failure::Result;

/// How far a file's time can lag behind a record's, since a file system uses a coarser clock than a client does.
const FILE_TIME_LAG_MS: Millis = 1000;

#[derive(Default)]
struct Requests {
    /// Each request's tokens, by request id.
    usage: HashMap<String, Usage>,
    /// The first request's id and time.
    first: Option<(String, Option<Millis>)>,
}

impl Requests {
    fn add_from(&mut self, source: &Source) -> Result<()> {
        let mut replied_at = None;
        Ok(source.read(&mut Cursor::default(), Detail::Full, &mut |event| match event {
            Event::Reply(time) => replied_at = time,
            // Records with no request id are never repeats, so each gets a key of its own.
            Event::Usage { request, usage } if request.is_empty() => {
                self.usage.insert(self.usage.len().to_string(), usage);
            }
            Event::Usage { request, usage } => {
                self.first.get_or_insert_with(|| (request.clone(), replied_at));
                self.usage.insert(request, usage);
            }
            _ => {}
        })?)
    }
}

/// The tokens of the session's own requests and of its subagents'. `None` if the transcript records no usage.
pub fn of(context: &Context, session: &Session, source: &Source) -> Result<Option<Usage>> {
    let mut own = Requests::default();
    own.add_from(source)?;
    let mut copied = Requests::default();
    for parent in own.first.iter().flat_map(|(id, time)| parents(context, session, id, *time)) {
        copied.add_from(&parent)?;
    }
    for (subagent, _) in source.subagents() {
        own.add_from(&subagent)?;
    }
    let is_recorded = !own.usage.is_empty();
    let made = own.usage.into_iter().filter(|(id, _)| !copied.usage.contains_key(id));
    Ok(is_recorded.then(|| made.fold(Usage::default(), |sum, (_, usage)| sum.combine(usage, u64::saturating_add))))
}

/// The transcripts that `session` may be a fork of: older sessions that also have its first `request`. A fork does not
/// always mark the records that it copied.
fn parents(context: &Context, session: &Session, request: &str, time: Option<Millis>) -> Vec<Source> {
    let created_at = session.created_at();
    if time > created_at.map(|at| at + FILE_TIME_LAG_MS) {
        return Vec::new();
    }
    let mut finder = context.finder.clone();
    finder.only = Some(session.agent);
    let was_written_since =
        |source: &Source| Some(source.stamp.modified_ns.unsigned_abs() / 1_000_000 + FILE_TIME_LAG_MS) >= time;
    let is_older = |other: &Session| (other.created_at(), &other.id) < (created_at, &session.id);
    let sessions = finder.starting_with("").sessions.into_iter();
    let older = sessions.filter(|other| other.transcript().is_some_and(was_written_since) && is_older(other));
    let sources = older.filter_map(|other| other.copies.into_iter().next());
    sources.filter(|source| source.may_contain(&[request.to_owned()]).unwrap_or(false)).collect()
}
