//! Finding and parsing Cursor's transcripts. The format comes from third-party descriptions, and this code has never
//! been run against the real program.

use session_core::json::{Object, between};
use session_core::{Found, Machine, Millis, Reader, Role, Sink, Source, Status, TranscriptFormat, Wanted};

use super::{AGENT, CursorAgent};
use crate::common::{is_tagged, patched_files, stem, subagents_in};

/// The line that Cursor writes in place of the model's thinking.
const THINKING: &str = "[REDACTED]";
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
    fn subagents(&self, session: &Source) -> Vec<(Source, String)> {
        let own = session.path.parent().filter(|folder| folder.ends_with(&session.id));
        own.map_or(Vec::new(), |folder| subagents_in(&CursorAgent, &folder.join("subagents")))
    }
    fn parse(&self, record: &Object<'_>, sink: &mut Sink<'_>) {
        let content = record.child("message").get("content");
        let (text, role) = (content.text(), record.word("role"));
        let prompter = if sink.source.subagent { Role::Peer } else { Role::Human };
        if matches!(role, "user" | "assistant") {
            sink.expect_content(role, content);
        }
        match (role, between(&text, "user_query")) {
            ("user", Some(query)) => sink.say(prompter, query.trim().to_owned(), time_of(&text)),
            ("user", None) if is_tagged(&text) => {}
            ("user", None) => sink.say(prompter, text, None),
            ("assistant", _) => {
                let lines: Vec<&str> = text.lines().filter(|line| line.trim() != THINKING).collect();
                sink.say(Role::Assistant, lines.join("\n").trim_end().trim_start_matches('\n').to_owned(), None);
                for call in content.objects().filter(|block| block.word("type") == "tool_use") {
                    sink.call("", call.word("name"), call.get("input"), None);
                    // The transcript has no tool results, so every call counts as successful.
                    sink.propose_edit("", || edited_files(&call));
                    sink.outcome("", || true, None);
                }
            }
            // Cursor marks the end of each turn with a record that has a type and no role.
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

/// Parses the timestamp before a prompt, such as `Tuesday, Mar 3, 2026, 1:11 PM (UTC+2)`. Replies have no timestamp.
fn time_of(prompt: &str) -> Option<Millis> {
    let (before, _) = prompt.split_once("<user_query>")?;
    let (local, zone) = between(before, "timestamp")?.trim().split_once(", ")?.1.split_once(" (UTC")?;
    let zone = zone.trim_end_matches(')');
    let (hours, minutes) =
        zone.trim_start_matches(['+', '-']).split_once(':').unwrap_or((zone.get(1..).unwrap_or("0"), "0"));
    let text = format!("{local} {}{hours:0>2}{minutes:0>2}", if zone.starts_with('-') { '-' } else { '+' });
    jiff::Timestamp::strptime("%b %d, %Y, %I:%M %p %z", text.replace('\u{202f}', " "))
        .ok()?
        .as_millisecond()
        .try_into()
        .ok()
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
