//! One JSON object on one line, as every `--json` prints it.

use mailbox_core::text::is_unsafe;
use serde_json::Value;

/// One object on one line. JSON allows some control characters raw, and here those are escaped too.
pub fn json_line(value: &Value) -> String {
    let text = value.to_string();
    if !text.contains(is_unsafe) {
        return text + "\n";
    }
    let mut line = String::with_capacity(text.len() + 16);
    for character in text.chars() {
        if is_unsafe(character) { line += &format!("\\u{:04x}", u32::from(character)) } else { line.push(character) }
    }
    line + "\n"
}
