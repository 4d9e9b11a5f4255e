//! Numbers, times and shell words, as every message and file of ours writes them.

use std::borrow::Cow;
use std::time::{Duration, UNIX_EPOCH};

use mailbox_core::time::Millis;

/// A time in RFC 3339 UTC, with milliseconds where it has any.
pub fn rfc3339(time: Millis) -> String {
    let at = UNIX_EPOCH + Duration::from_millis(time.min(253_402_300_799_000));
    if time.is_multiple_of(1000) { humantime::format_rfc3339_seconds(at) } else { humantime::format_rfc3339_millis(at) }
        .to_string()
}

/// `word` as a POSIX shell reads it back.
pub fn quote(word: &str) -> Cow<'_, str> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-./@:=+,".contains(&byte);
    if !word.is_empty() && word.bytes().all(plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', "'\\''")).into()
    }
}

/// `3 messages`, `1 message`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
