//! Where Qwen Code keeps its sessions: `projects/<directory>/chats/<id>.jsonl`, with `subagents/` beside `chats/`.

use std::io;
use std::path::{Path, PathBuf};

use session_core::json::Object;
use session_core::{
    Cursor, Found, Machine, Reader, Sink, Source, Status, TranscriptFormat, Wanted, read_small, variable,
};

use super::{AGENT, Qwen, transcript};
use crate::common::stem;
use crate::qwen::policy::{expand, settings};

impl Reader for Qwen {
    fn discover(&self, machine: &Machine, wanted: Wanted<'_>, found: &mut Found) {
        for (id, path) in found.reported(AGENT) {
            found.add(&Qwen, &id, path, Status::Unknown);
        }
        for root in roots(machine) {
            for (_, project) in found.list(&root.join("projects")) {
                let chats = project.join("chats");
                if wanted.exact {
                    found.add(&Qwen, wanted.prefix, chats.join(format!("{}.jsonl", wanted.prefix)), Status::Unknown);
                    continue;
                }
                for (name, path) in found.list(&chats) {
                    // Skip a session's other logs, which are named `<id>.<kind>.jsonl`.
                    if let Some(id) = stem(&name).filter(|id| wanted.accepts(id) && !id.contains('.')) {
                        found.add(&Qwen, id, path, Status::Unknown);
                    }
                }
            }
        }
    }
}

/// The folders that may hold sessions: Qwen Code's homes, `QWEN_RUNTIME_DIR`, and each `runtimeOutputDir` setting.
fn roots(machine: &Machine) -> Vec<PathBuf> {
    let homes = AGENT.homes(machine);
    let configured = |home: &PathBuf| {
        settings(&home.join("settings.json"))?["advanced"]["runtimeOutputDir"].as_str().map(str::to_owned)
    };
    let cwd = std::env::current_dir().unwrap_or_default();
    let moved = variable("QWEN_RUNTIME_DIR").into_iter().chain(homes.iter().filter_map(configured));
    moved.map(|path| expand(machine, &cwd, &path)).chain(homes.clone()).collect()
}

impl TranscriptFormat for Qwen {
    fn parse(&self, record: &Object<'_>, sink: &mut Sink<'_>) {
        transcript::parse(record, record.get("timestamp").time(), sink);
    }

    fn read(&self, source: &Source, cursor: &mut Cursor, end: u64, sink: &mut Sink<'_>) -> io::Result<()> {
        transcript::read(source, cursor, end, sink)
    }

    fn side_file(&self, path: &Path) -> Option<PathBuf> {
        Some(path.with_extension("telemetry.json"))
    }

    fn subagents(&self, session: &Source) -> Vec<(Source, String)> {
        let Some(project) = session.path.ancestors().nth(2) else { return Vec::new() };
        let mut found = Found::default();
        for (name, path) in found.list(&project.join("subagents").join(&session.id)) {
            if let Some(id) = stem(&name).and_then(|stem| stem.strip_prefix("agent-")) {
                found.add(&Qwen, id, path, Status::Unknown);
            }
        }
        found.sources.sort_by_key(|(source, _)| source.stamp.modified_ns);
        let described = |(source, _): (Source, Status)| {
            let meta = read_small(&source.path.with_extension("meta.json")).unwrap_or_default();
            let description = serde_json::from_slice::<Object>(&meta).map(|meta| meta.string("description"));
            (Source { subagent: true, ..source }, description.unwrap_or_default())
        };
        found.sources.into_iter().map(described).collect()
    }
}
