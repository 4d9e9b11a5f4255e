//! Finding the databases of opencode or one of its forks, and the sessions in those databases.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use session_core::{Agent, Found, Machine, Source, Stamp, Status, TranscriptFormat, Wanted, hash, variable};

use super::database::{Database, SessionRow};

/// Adds the sessions of the agent that `format` reads.
pub(crate) fn discover(
    format: &'static dyn TranscriptFormat,
    machine: &Machine,
    wanted: Wanted<'_>,
    found: &mut Found,
) {
    if !("ses_".starts_with(wanted.prefix) || wanted.prefix.starts_with("ses_")) {
        return;
    }
    for path in databases(format.agent(), machine, found) {
        match Database::open(&path).and_then(|database| database.starting_with(wanted.prefix)) {
            Ok(rows) => {
                let sources = rows.iter().filter(|row| wanted.accepts(&row.id)).map(|row| source(format, &path, row));
                found.sources.extend(sources.map(|source| (source, Status::Unknown)));
            }
            Err(error) => found.skip(&path, io::Error::other(error)),
        }
    }
}

pub(crate) fn subagents(session: &Source) -> Vec<(Source, String)> {
    let rows = Database::open(&session.path).and_then(|database| database.children_of(&session.id));
    rows.unwrap_or_default().into_iter().map(|row| (source(session.format, &session.path, &row), row.title)).collect()
}

/// The variable that names an agent's database, such as `OPENCODE_DB`.
pub(super) fn database_variable(agent: Agent) -> String {
    format!("{}_DB", agent.name().to_uppercase())
}

/// The agent's databases: the usual one, those of other release channels, the one that [`database_variable`] names, and
/// those that ccmail's plugin has reported.
fn databases(agent: Agent, machine: &Machine, found: &mut Found) -> BTreeSet<PathBuf> {
    let folder = machine.folder("XDG_DATA_HOME", ".local/share").join(agent.name());
    let is_database = |file: &str| {
        // A fork keeps using an `opencode*.db` that it created before it renamed its files.
        let rest = file.strip_prefix(agent.name()).or(file.strip_prefix("opencode"));
        let channel = rest.and_then(|rest| rest.strip_suffix(".db"));
        channel.is_some_and(|channel| channel.is_empty() || channel.starts_with('-'))
    };
    let listed = found.list(&folder).into_iter().filter(|(file, _)| is_database(file)).map(|(_, path)| path);
    let named = variable(&database_variable(agent)).map(|path| folder.join(path));
    let reported = found.reported(agent).into_iter().map(|(_, path)| path);
    // SQLite would wait for ever on a FIFO.
    listed.chain(named).chain(reported).collect::<BTreeSet<_>>().into_iter().filter(|path| path.is_file()).collect()
}

/// The source for one session. Its stamp, which shows whether the session has changed, is built from the session's own
/// rows, because the database file changes whenever any session does.
fn source(format: &'static dyn TranscriptFormat, path: &Path, row: &SessionRow) -> Source {
    let stamp = Stamp {
        device: hash([row.title.as_str(), &row.revert].concat()),
        inode: row.messages_updated_ms as u64,
        bytes: row.parts as u64,
        modified_ns: row.updated_ms.saturating_mul(1_000_000),
        changed_ns: row.parts_updated_ms,
    };
    Source { stamp, subagent: row.is_subagent, ..Source::new(format, &row.id, path.to_owned()) }
}
