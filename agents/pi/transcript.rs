//! Parsing pi's transcript entries into events. A rewind names a turn by the id of the turn's entry.

use std::io;

use session_core::json::Object;
use session_core::{Cursor, Event, Millis, Role, Sink, Source, TranscriptFormat};

use super::Pi;
use super::tree::{Link, current_branch};

/// The entry types that hold no words of the conversation. A branch summary only retells turns that are in the file.
const SILENT_ENTRIES: [&str; 7] =
    ["model_change", "thinking_level_change", "usage", "label", "custom", "context_edit", "branch_summary"];
const SILENT_ROLES: [&str; 3] = ["system", "branchSummary", "compactionSummary"];
const BLOCKS: [&str; 4] = ["text", "image", "thinking", "toolCall"];

impl TranscriptFormat for Pi {
    /// Reads the entries, which form a tree. `sink.carry` holds the previous entry's id. An entry with any other parent
    /// shows that the conversation has moved to another point in the tree.
    fn read(&self, source: &Source, cursor: &mut Cursor, end: u64, sink: &mut Sink<'_>) -> io::Result<()> {
        let mut has_moved = false;
        source.records(cursor, end, &mut |entry| {
            if let Some(Link { id, parent }) = Link::of(entry) {
                if sink.carry != 0 && parent != Some(sink.carry) {
                    has_moved = true;
                    sink.push(Event::Rewind(parent.unwrap_or_default()));
                }
                sink.carry = id;
                sink.push(Event::Node(id));
                sink.push(Event::Mark(id));
            }
            self.parse(entry, sink);
        })?;
        // A move can also return to an abandoned branch, so rebuild the current branch from the whole tree.
        if has_moved {
            sink.push(Event::Branch(current_branch(source, cursor.offset())?));
        }
        Ok(())
    }

    fn parse(&self, entry: &Object<'_>, sink: &mut Sink<'_>) {
        let time = entry.get("timestamp").time();
        match entry.word("type") {
            "session" => sink.set_cwd(&entry.string("cwd")),
            "session_info" => sink.human_title(entry.string("name")),
            "message" => message(&entry.child("message"), time, sink),
            "custom_message" => sink.say(Role::Peer, entry.get("content").text(), time),
            "compaction" => {
                let first_kept = entry.get("firstKeptEntryId").id_hash();
                sink.push(first_kept.map_or(Event::Compacted, Event::CompactedBefore));
                sink.say(Role::Notice, "Conversation compacted".to_owned(), time);
            }
            kind if SILENT_ENTRIES.contains(&kind) => {}
            kind => return sink.skip_unknown(kind),
        }
        sink.recognised = true;
    }
}

fn message(message: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    let content = message.get("content");
    match message.word("role") {
        "user" => {
            sink.expect_content("user", content);
            for block in content.objects() {
                count_if_unknown(&block, sink);
            }
            sink.say(Role::Human, as_typed(&content.text()), time);
        }
        "bashExecution" => sink.shell_command(&message.string("command"), time),
        "toolResult" => {
            sink.output(message.word("toolCallId"), content.0, || content.text(), time);
            sink.outcome(message.word("toolCallId"), || !message.get("isError").is_true(), time);
        }
        "assistant" => reply(message, time, sink),
        "custom" | "hookMessage" => sink.say(Role::Peer, content.text(), time),
        role if SILENT_ROLES.contains(&role) => {}
        role => sink.skip_unknown(&format!("message/{role}")),
    }
}

fn reply(message: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    let (content, stop) = (message.get("content"), message.word("stopReason"));
    if !matches!(stop, "error" | "aborted") {
        sink.reply(time);
    }
    sink.expect_content("assistant", content);
    sink.say(Role::Assistant, content.text(), time);
    if stop == "error" {
        sink.failed(&message.string("errorMessage"), time);
    } else {
        sink.say(Role::Notice, message.string("errorMessage"), time);
    }
    for block in content.objects() {
        count_if_unknown(&block, sink);
        if block.word("type") == "toolCall" {
            sink.call(block.word("id"), block.word("name"), block.get("arguments"), time);
            sink.propose_edit(block.word("id"), || edited_files(&block));
        }
    }
    if stop == "aborted" {
        sink.cancelled(time);
    } else if stop != "toolUse" {
        sink.push(Event::TurnEnd(time));
    }
}

fn edited_files(call: &Object<'_>) -> Vec<String> {
    if !matches!(call.word("name"), "edit" | "write") {
        return Vec::new();
    }
    // pi drops the `@` with which a prompt names a file.
    let path = call.child("arguments").string("path");
    vec![path.strip_prefix('@').unwrap_or(&path).to_owned()]
}

fn count_if_unknown(block: &Object<'_>, sink: &mut Sink<'_>) {
    if !BLOCKS.contains(&block.word("type")) {
        sink.skip_unknown(&format!("block/{}", block.word("type")));
    }
}

/// A prompt as it was typed. pi replaces `/skill:NAME`, and `@FILE` on the command line, with the files' contents, and
/// this function undoes that.
fn as_typed(prompt: &str) -> String {
    let (mut typed, mut rest) = (Vec::new(), prompt);
    if let Some((name, arguments)) = leading_element(rest, "skill") {
        typed.push(format!("/skill:{name}"));
        rest = arguments;
    }
    while let Some((path, after)) = leading_element(rest, "file") {
        typed.push(format!("@{path}"));
        rest = after;
    }
    if !rest.is_empty() {
        typed.push(rest.to_owned());
    }
    typed.join(" ")
}

/// The name in the `<tag name="NAME">` that starts `text`, and what follows that element.
fn leading_element<'a>(text: &'a str, tag: &str) -> Option<(&'a str, &'a str)> {
    let (name, rest) = text.strip_prefix(&format!("<{tag} name=\""))?.split_once('"')?;
    let closing = format!("</{tag}>");
    let after = rest.split_once(&format!("{closing}\n")).map(|(_, after)| after);
    Some((name, after.or(rest.ends_with(&closing).then_some(""))?.trim_start_matches('\n')))
}
