//! Cursor's records, as third parties describe them.

use serde_json::json;

use crate::records::json_text;
use crate::util::*;

#[test]
fn unknown_roles_types_and_blocks_are_counted() {
    let home = Home::new();
    let records = [
        json!({"role": "user", "message": {"content": [{"type": "text", "text": "hi"}, {"type": "audio"}]}}),
        json!({"role": "critic"}),
        json!({"type": "memo"}),
        json!({"type": "turn_ended", "status": "success"}),
    ];
    home.write(".cursor/projects/p/agent-transcripts/cursor1.jsonl", json_text(&records));
    home.run("ccread cursor1").says("3 records").says("block/audio, critic, memo");
}
