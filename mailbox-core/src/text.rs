//! Turning a body's bytes into text that is safe to show.

use std::borrow::Cow;

use crate::{BadBody, MAX_BODY_BYTES};

/// Checks that `bytes` can be a body.
pub fn check(bytes: &[u8]) -> Result<(), BadBody> {
    if bytes.len() > MAX_BODY_BYTES {
        return Err(BadBody::TooLarge);
    }
    let text = characters(bytes).0;
    if text.contains('\0') {
        Err(BadBody::Binary)
    } else if text.trim().is_empty() {
        Err(BadBody::Empty)
    } else {
        Ok(())
    }
}

/// Whether `bytes` hold invalid sequences, which decoding replaces with U+FFFD.
pub fn is_lossy(bytes: &[u8]) -> bool {
    characters(bytes).1
}

/// Whether more than a quarter of the characters are undecodable,
/// as when a stray word in an inbox happens to be valid base64.
pub(crate) fn is_noise(bytes: &[u8]) -> bool {
    let (text, lossy) = characters(bytes);
    lossy && text.matches('\u{fffd}').count() * 4 > text.chars().count()
}

/// A body as text: without its byte-order mark, and with LF line ends.
///
/// A lone CR counts as a line end only if the body has no LF.
/// A final LF is ignored here, since a shell may have added it.
pub fn decode(bytes: &[u8]) -> String {
    let text = characters(bytes).0.replace("\r\n", "\n");
    if text.strip_suffix('\n').unwrap_or(&text).contains('\n') { text } else { text.replace('\r', "\n") }
}

/// The text, and whether decoding had to replace anything. A byte-order mark can select UTF-16.
fn characters(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    let (text, _, is_lossy) = encoding_rs::UTF_8.decode(bytes);
    (text, is_lossy)
}

/// Characters that steer a terminal, end a line for some readers, or reorder the text around them.
pub fn is_unsafe(character: char) -> bool {
    (character.is_control() && character != '\t')
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

/// The escape that is shown for a character, such as `⟨U+001B⟩`. A backslash escape would be confused with source code.
pub fn escape(character: char) -> String {
    format!("⟨U+{:04X}⟩", u32::from(character))
}

/// `text` with every unsafe character but the newline escaped.
pub fn visible(text: &str) -> Cow<'_, str> {
    let hidden = |character| character != '\n' && is_unsafe(character);
    if !text.contains(hidden) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if hidden(character) { shown += &escape(character) } else { shown.push(character) }
    }
    shown.into()
}

/// `text` as one line of at most `limit` characters, with a mark where it was cut.
pub fn one_line(text: &str, limit: usize) -> String {
    let words = text.split(|c: char| c.is_whitespace() || is_unsafe(c)).filter(|word| !word.is_empty());
    let mut line: Vec<char> =
        words.flat_map(|word| " ".chars().chain(word.chars())).skip(1).take(limit.saturating_add(1)).collect();
    if line.len() > limit {
        line.truncate(limit.saturating_sub(1));
        line.push('…');
    }
    line.into_iter().collect()
}

/// The first `limit` characters of `text`, with a mark that counts the rest.
pub fn cut(text: &str, limit: usize) -> Cow<'_, str> {
    match text.char_indices().nth(limit) {
        Some((at, _)) => format!("{}… [{} more characters]", &text[..at], text[at..].chars().count()).into(),
        None => text.into(),
    }
}

/// The length of `text` in UTF-16 units, which is how JavaScript, and so Claude Code's Monitor tool, counts.
pub fn units(text: &str) -> usize {
    text.chars().map(char::len_utf16).sum()
}
