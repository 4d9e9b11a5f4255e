//! Formats a value as one line of JSON, as every `--json` flag prints it.

use mailbox_core::text::is_unsafe;
use serde::Serialize;

/// `value` as one line of JSON. Control characters are escaped, including those that JSON allows unescaped.
pub fn json_line(value: &impl Serialize) -> String {
    // Serialising can fail only on a path that is not UTF-8, and the result types store paths as strings.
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
