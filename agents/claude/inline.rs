//! Finding the subagents of older clients, which keep them in the session's transcript or in a file beside it.

use session_core::{Cursor, Found, Source, Status};

use super::Claude;
use crate::common::stem;

/// The subagent id given to side-chain records that have no `agentId`. The oldest clients do not tell subagents apart.
pub(super) const UNNAMED: &str = "sidechain";

pub(super) fn subagents(session: &Source) -> Vec<(Source, String)> {
    let mut ids: Vec<String> = Vec::new();
    let _ = session.records(&mut Cursor::default(), u64::MAX, &mut |record| {
        let id = Some(record.word("agentId")).filter(|id| !id.is_empty()).unwrap_or(UNNAMED);
        if record.get("isSidechain").is_true() && !ids.iter().any(|known| known == id) {
            ids.push(id.to_owned());
        }
    });
    let mut found = Found::default();
    for (name, path) in found.list(&session.path.with_file_name("")) {
        if let Some(id) = stem(&name).and_then(|stem| stem.strip_prefix("agent-")) {
            found.add(&Claude, id, path, Status::Unknown);
        }
    }
    let is_its = |file: &Source| {
        let mut is_its = false;
        let _ = file.records(&mut Cursor::default(), 1, &mut |first| is_its = first.word("sessionId") == session.id);
        is_its
    };
    let beside = found.sources.into_iter().map(|(file, _)| file).filter(is_its);
    let inside = ids.into_iter().map(|id| Source { id, ..session.clone() });
    inside.chain(beside).map(|source| (Source { subagent: true, ..source }, String::new())).collect()
}
