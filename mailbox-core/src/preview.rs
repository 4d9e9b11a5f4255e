//! The preview of a body that is too long to show: the body's start, and also the end, where a log has its error.

use crate::Envelope;
use crate::frame::{gutter, take_lines};
use crate::text::units;

/// The line between a preview's start and end. Every line of a body is shown behind a gutter (`|` or `+`) and this line
/// is not, so no body can imitate it.
pub(crate) const GAP: &str = "[…]";
/// The room for each half of a preview, in UTF-16 units.
/// A message with attachments gets less, to leave room for listing the attachments.
const HALF_UNITS: usize = 600;
const HALF_UNITS_BESIDE_FILES: usize = 200;
/// The UTF-16 units that gutters add to a half of a preview, if the half is one long line.
const GUTTER_UNITS: usize = 20;

/// The guttered lines of a preview: the start of `text`, then `GAP`, then the end of `text`.
pub(crate) fn lines(envelope: &Envelope, text: &str) -> String {
    let room = if envelope.attachments.is_empty() { HALF_UNITS } else { HALF_UNITS_BESIDE_FILES };
    let text = text.trim_end();
    let start = &text[..bytes_within(text.chars(), room - GUTTER_UNITS)];
    let end = &text[text.len() - bytes_within(text.chars().rev(), room - GUTTER_UNITS)..];
    // Drop the partial line at each cut, provided that whole lines fill more than half of the room.
    let start = start.rfind('\n').filter(|at| at * 2 > start.len()).map_or(start, |at| &start[..at]);
    let end = end.find('\n').filter(|at| at * 2 < end.len()).map_or(end, |at| &end[at + 1..]);

    let mut last: Vec<String> = gutter(end).collect();
    while last.iter().map(|line| units(line)).sum::<usize>() > room {
        last.remove(0);
    }
    format!("{}{GAP}\n{}", take_lines(start, room).0, last.concat())
}

/// The length in bytes of as many of `characters` as fit in `room` units.
fn bytes_within(characters: impl Iterator<Item = char>, mut room: usize) -> usize {
    let mut bytes = 0;
    for character in characters {
        let Some(left) = room.checked_sub(character.len_utf16()) else { break };
        room = left;
        bytes += character.len_utf8();
    }
    bytes
}
