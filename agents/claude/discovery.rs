//! Where Claude Code keeps its sessions.

use std::path::{Path, PathBuf};

use session_core::json::Object;
use session_core::{
    Client, Cursor, Detail, Event, Found, Machine, Millis, Reader, Role, Sink, Source, Status, TranscriptFormat,
    Wanted, read_small,
};

use super::jobs::Job;
use super::{Claude, inline, registry, transcript};
use crate::claude::homes::{account_homes, slug, task_homes};
use crate::common::stem;

/// A transcript larger than this limit cannot have just been started by `/clear`, so it is not read to check.
const MAX_OPENING_BYTES: u64 = 8 << 20;

impl Reader for Claude {
    fn discover(&self, machine: &Machine, wanted: Wanted<'_>, found: &mut Found) {
        let registry::Survey { readable, unregistered_since } = registry::discover(machine, wanted, found);
        let first = found.sources.len();
        let roots = machine.root.clone().map_or_else(
            || {
                let homes = account_homes(machine).into_iter().chain(task_homes(machine, found));
                homes.map(|home| home.join("projects")).collect()
            },
            |root| vec![root],
        );
        for root in roots {
            let has_registry = root.parent().is_some_and(|home| readable.iter().any(|readable| readable == home));
            let without_client = if has_registry { Status::Stopped } else { Status::Unknown };
            for (_, folder) in found.list(&root) {
                if wanted.exact {
                    for ending in ["jsonl", "jsonl.zst"] {
                        found.add(
                            &Claude,
                            wanted.prefix,
                            folder.join(format!("{}.{ending}", wanted.prefix)),
                            without_client,
                        );
                    }
                    continue;
                }
                for (name, path) in found.list(&folder) {
                    // Older clients keep subagents' files beside the sessions'.
                    if let Some(id) = stem(&name).filter(|id| wanted.accepts(id) && !id.starts_with("agent-")) {
                        found.add(&Claude, id, path, without_client);
                    }
                }
            }
        }
        // A client with no registry entry does not say which session it has open. So the status is unknown for every
        // session that was written to after such a client started.
        for (source, without_client) in &mut found.sources[first..] {
            if unregistered_since.is_some_and(|since| source.stamp.modified_ns.unsigned_abs() / 1_000_000 >= since) {
                *without_client = Status::Unknown;
            }
        }
    }

    fn side_titles(&self, _machine: &Machine, source: &Source) -> Vec<(String, bool)> {
        let bytes = read_small(&source.path.with_file_name(&source.id).join("custom-title.json")).unwrap_or_default();
        let title = serde_json::from_slice::<Object>(&bytes).map(|file| file.string("customTitle"));
        title.into_iter().filter(|title| !title.is_empty()).map(|title| (title, true)).collect()
    }

    fn registries(&self, machine: &Machine) -> Vec<PathBuf> {
        registry::registries(machine)
    }

    fn registry_path(&self, home: &Path, pid: u32) -> Option<PathBuf> {
        Some(registry::entry_path(home, pid))
    }

    fn registry_entry(&self, home: &Path, pid: u32) -> session_core::Result<Option<Client>> {
        registry::entry(home, pid)
    }

    fn moved_from(&self, client: &Client) -> Option<String> {
        Job::of(client)?.moved_from_session_id
    }

    /// `/clear` starts a new transcript, and the command is the first thing said in that transcript.
    fn has_cleared_since(&self, client: &Client, since: Millis) -> Option<bool> {
        let (source, mut verdict) = (self.transcript_of(client)?, None);
        let mut note = |event| match event {
            Event::Said { role, text, time, .. } if verdict.is_none() => {
                verdict = Some(role == Role::Notice && text == "/clear" && time >= Some(since));
            }
            _ => {}
        };
        if source.stamp.bytes > MAX_OPENING_BYTES {
            return Some(false);
        }
        source.read(&mut Cursor::default(), Detail::Prose { marker: "\0" }, &mut note).ok()?;
        verdict
    }

    /// A running client's transcript, if the file is in the project folder for the client's directory.
    fn transcript_of(&self, client: &Client) -> Option<Source> {
        let path =
            client.home.as_ref()?.join(format!("projects/{}/{}.jsonl", slug(client.cwd.as_ref()?), client.session));
        let mut found = Found::default();
        found.add(&Claude, &client.session, path, Status::Stopped);
        found.sources.pop().map(|(source, _)| source)
    }
}

impl TranscriptFormat for Claude {
    fn parse(&self, record: &Object<'_>, sink: &mut Sink<'_>) {
        transcript::parse(record, sink);
    }

    /// Picks the session's directory from the `recorded` values of `cwd`, which follow the shell into subfolders. The
    /// right one is the directory that the transcript's folder is named after.
    fn directory(&self, source: &Source, recorded: &[String]) -> Option<PathBuf> {
        let folder = source.path.parent()?.file_name()?.to_str()?;
        let own =
            (recorded.len() > 1).then(|| recorded.iter().rev().find(|cwd| slug(Path::new(cwd)) == folder)).flatten();
        own.or(recorded.last()).map(PathBuf::from)
    }

    fn inline_subagents(&self, session: &Source) -> Vec<(Source, String)> {
        inline::subagents(session)
    }

    fn subagents(&self, session: &Source) -> Vec<(Source, String)> {
        let (mut found, top) = (Found::default(), session.path.with_file_name(&session.id).join("subagents"));
        let workflows = found.list(&top.join("workflows")).into_iter().map(|(_, run)| run);
        for folder in workflows.chain([top]) {
            for (name, path) in found.list(&folder) {
                if let Some(id) = stem(&name).filter(|stem| *stem != "journal") {
                    found.add(&Claude, id.trim_start_matches("agent-"), path, Status::Unknown);
                }
            }
        }
        found.sources.sort_by_key(|(source, _)| source.stamp.modified_ns);
        let described = |(source, _): (Source, Status)| {
            let meta = read_small(&source.path.with_extension("meta.json")).unwrap_or_default();
            let meta = serde_json::from_slice::<Object>(&meta).unwrap_or_default();
            let description = meta.get("description").or(meta.get("agentType")).string().into_owned();
            (Source { subagent: true, ..source }, description)
        };
        found.sources.into_iter().map(described).collect()
    }
}
