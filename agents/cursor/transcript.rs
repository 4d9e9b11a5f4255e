//! Cursor, from third-party descriptions of its files. It has never been run against the real program.

use session_core::json::{Object, between};
use session_core::{Found, Machine, Reader, Role, Sink, Status, TranscriptFormat, Wanted};

use super::{AGENT, CursorAgent};
use crate::common::{is_tagged, patched_files, stem};

const BLOCKS: [&str; 5] = ["text", "tool_use", "tool_result", "thinking", "image"];

impl Reader for CursorAgent {
    fn discover(&self, machine: &Machine, wanted: Wanted<'_>, found: &mut Found) {
        for (_, project) in found.list(&AGENT.home(machine).join("projects")) {
            for (name, path) in found.list(&project.join("agent-transcripts")) {
                let (id, path) = stem(&name)
                    .map_or_else(|| (name.as_str(), path.join(format!("{name}.jsonl"))), |id| (id, path.clone()));
                if wanted.accepts(id) {
                    found.add(&CursorAgent, id, path, Status::Unknown);
                }
            }
        }
    }
}

impl TranscriptFormat for CursorAgent {
    fn parse(&self, record: &Object<'_>, sink: &mut Sink<'_>) {
        let content = record.child("message").get("content");
        let text = content.text();
        match (record.word("role"), between(&text, "user_query")) {
            ("user", Some(query)) => sink.say(Role::Human, query.trim().to_owned(), None),
            ("user", None) if is_tagged(&text) => {}
            ("user", None) => sink.say(Role::Human, text, None),
            ("assistant", _) => {
                sink.say(Role::Assistant, text, None);
                for call in content.objects().filter(|block| block.word("type") == "tool_use") {
                    sink.call("", call.word("name"), || call.get("input").main_argument(), None);
                    // The transcript has no results, so a call that failed cannot be told from one that did not.
                    sink.propose_edit("", || edited_files(&call));
                    sink.outcome("", || true, None);
                }
            }
            // It marks the end of each turn with a record that has a type and no role.
            ("", _) if record.word("type") == "turn_ended" => {}
            ("", _) => return sink.skip_unknown(record.word("type")),
            (role, _) => return sink.skip_unknown(role),
        }
        for block in content.objects().filter(|block| !BLOCKS.contains(&block.word("type"))) {
            sink.skip_unknown(&format!("block/{}", block.word("type")));
        }
        sink.recognised = true;
    }
}

fn edited_files(call: &Object<'_>) -> Vec<String> {
    let input = call.child("input");
    match call.word("name") {
        "Delete" | "Edit" | "StrReplace" | "Write" => {
            vec![input.get("path").or(input.get("file_path")).string().into()]
        }
        "EditNotebook" => vec![input.string("target_notebook")],
        "ApplyPatch" => patched_files(&input.get("patch").or(call.get("input")).string()),
        _ => Vec::new(),
    }
}
