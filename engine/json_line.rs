//! One JSON object on one line, as every `--json` prints it.

use mailbox_core::text::is_unsafe;
use serde::Serialize;

/// One object on one line. JSON allows some control characters raw, and here those are escaped too.
pub fn json_line(value: &impl Serialize) -> String {
    // Only a path that is not UTF-8 can fail, and results hold such paths as text.
    let text = serde_json::to_string(value).unwrap_or_default();
    if !text.contains(is_unsafe) {
        return text + "\n";
    }
    let mut line = String::with_capacity(text.len() + 16);
    for character in text.chars() {
        if is_unsafe(character) { line += &format!("\\u{:04x}", u32::from(character)) } else { line.push(character) }
    }
    line + "\n"
}
