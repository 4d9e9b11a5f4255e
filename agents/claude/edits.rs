//! The calls by which Claude Code changes files.

use session_core::Sink;
use session_core::json::Object;

/// Reports the file edits in one transcript record. `toolUseResult` is not used, because a subagent's records lack it.
pub(super) fn parse(record: &Object<'_>, sink: &mut Sink<'_>) {
    sink.set_cwd(&record.get("cwd").string());
    for block in record.child("message").get("content").objects() {
        match block.word("type") {
            "tool_use" => sink.propose_edit(block.word("id"), || match block.word("name") {
                "Edit" | "MultiEdit" | "Write" => vec![block.child("input").string("file_path")],
                "NotebookEdit" => vec![block.child("input").string("notebook_path")],
                _ => Vec::new(),
            }),
            "tool_result" => {
                let time = record.get("timestamp").time();
                sink.outcome(block.word("tool_use_id"), || !block.get("is_error").is_true(), time);
            }
            _ => {}
        }
    }
}
