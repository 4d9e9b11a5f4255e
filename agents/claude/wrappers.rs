//! The text that Claude Code puts around what somebody said.

use session_core::json::between;

use crate::common::unescape;

/// Tags around injected text that says nothing about the conversation.
const NOISE: [&str; 6] = [
    "system-reminder",
    "local-command-caveat",
    "ide_opened_file",
    "ide_selection",
    "ide_diagnostics",
    "user-prompt-submit-hook",
];
/// The text that is in the result of every refused tool call.
pub(super) const REJECTED: &str = "tool use was rejected";

/// The start of the line that the client puts before a peer's or a teammate's words.
pub(super) const PEER_OPENING: &str = "Another Claude session sent a message";

/// A peer's words, without the client's framing around them.
pub(super) fn peer_text(text: &str) -> &str {
    let Some((_, rest)) = text.split_once('\n').filter(|(first, _)| first.starts_with(PEER_OPENING)) else {
        return text;
    };
    rest.rsplit_once("\n\nThis came from another Claude session").map_or(rest, |(own, _)| own)
}

/// What a task notification says: a monitor's event or else the summary, with XML entities decoded.
pub(super) fn notification(text: &str) -> Option<String> {
    let inside = text
        .starts_with("<task-notification>")
        .then(|| between(text, "event").or(between(text, "summary")).unwrap_or(text))?;
    Some(unescape(inside))
}

/// A subagent's report, from the result of the call that ran the subagent, without the notes that the client appends.
pub(super) fn report_in(result: &str) -> Option<&str> {
    const STARTS: [&str; 3] = ["Async agent launched", "Spawned successfully", "Remote agent launched"];
    let report = result.rsplit_once("\nagentId: ").map_or(result, |(report, _)| report);
    (!STARTS.iter().any(|start| result.starts_with(start))).then(|| without_noise(report))
}

/// `text` without the whole blocks that the harness puts before and after the human's words.
pub(super) fn without_noise(mut text: &str) -> &str {
    fn leading<'a>(text: &'a str, tag: &str) -> Option<&'a str> {
        let inside = text.trim_start().strip_prefix('<')?.strip_prefix(tag)?.strip_prefix('>')?;
        Some(inside.split_once(&format!("</{tag}>"))?.1.trim_start())
    }
    fn trailing<'a>(text: &'a str, tag: &str) -> Option<&'a str> {
        let inside = text.trim_end().strip_suffix('>')?.strip_suffix(tag)?.strip_suffix("</")?;
        Some(inside.rsplit_once(&format!("<{tag}>"))?.0.trim_end())
    }
    while let Some(rest) = NOISE.iter().find_map(|tag| leading(text, tag).or_else(|| trailing(text, tag))) {
        text = rest;
    }
    // Drop a `<tick>` block only if it is the whole text. The word is too common to strip from beside other text.
    if leading(text, "tick") == Some("") { "" } else { text }
}

/// What the human typed when refusing a tool call, from that call's result.
pub(super) fn refusal_words(result: &str) -> Option<&str> {
    const OPENINGS: [&str; 2] =
        ["The user doesn't want to proceed with this tool use.", "Permission for this tool use was denied."];
    const LEADS: [&str; 2] = ["he user said:", "following reason for the rejection:"];
    let first_line = result.lines().next().filter(|line| OPENINGS.iter().any(|opening| line.starts_with(opening)))?;
    let words = &result[LEADS.iter().find_map(|lead| Some(first_line.find(lead)? + lead.len()))?..];
    Some(without_noise(words.split("\n\nNote: The user's next message").next()?).trim())
}

/// The text of a message that came in through a channel plugin, such as a chat.
pub(super) fn channel_text(text: &str) -> Option<&str> {
    let inside = text.strip_prefix("<channel ")?.split_once('>')?.1;
    Some(inside.rsplit_once("</channel>").map_or(inside, |(words, _)| words).trim())
}

/// A prompt without the lines that mark where a paste starts and ends.
pub(super) fn without_paste_marks(prompt: &str) -> String {
    if !prompt.contains("</pasted_content id=") {
        return prompt.to_owned();
    }
    let is_mark = |line: &str| {
        let tag = line.strip_prefix('<').and_then(|tag| tag.strip_suffix("\">"));
        tag.is_some_and(|tag| tag.trim_start_matches('/').starts_with("pasted_content id=\""))
    };
    prompt.split('\n').filter(|line| !is_mark(line)).collect::<Vec<_>>().join("\n").trim().to_owned()
}
