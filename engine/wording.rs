//! Formats counts, times, paths and shell words in the same way for all of ccmail's messages and files.

use std::borrow::Cow;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use mailbox_core::text::{is_unsafe, one_line};
use mailbox_core::time::Millis;

/// A time in RFC 3339 UTC. The milliseconds are left out if they are zero.
pub fn rfc3339(time: Millis) -> String {
    let at = UNIX_EPOCH + Duration::from_millis(time.min(253_402_300_799_000));
    if time.is_multiple_of(1000) { humantime::format_rfc3339_seconds(at) } else { humantime::format_rfc3339_millis(at) }
        .to_string()
}

/// Quotes `word` for a POSIX shell, if the word needs quotes.
pub fn quote(word: &str) -> Cow<'_, str> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-./@:=+,".contains(&byte);
    if !word.is_empty() && word.bytes().all(plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', "'\\''")).into()
    }
}

/// Quotes `text` as one word of a command in a hint. `None` if a hint could not show the text exactly.
///
/// A shortened or flattened word would be worse than none, because the command would still run, with the wrong text.
pub fn quote_exactly(text: &str) -> Option<Cow<'_, str>> {
    const MAX_CHARS: usize = 200;
    let is_exact =
        text.chars().count() <= MAX_CHARS && !text.contains(|character| character == '\t' || is_unsafe(character));
    is_exact.then(|| quote(text))
}

/// A path on one line, with `~` for the home folder.
pub fn short_path(home: &Path, path: &Path) -> String {
    let path = path.strip_prefix(home).map_or(path.to_owned(), |inside| Path::new("~").join(inside));
    one_line(&path.to_string_lossy(), 200)
}

/// `3 messages`, `1 message`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
