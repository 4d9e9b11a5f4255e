//! What a preview shows of a body that does not fit: its start, and its end, where a log has its error.

use crate::Envelope;
use crate::frame::{gutter, take_lines};
use crate::text::units;

/// Stands between the two. It has no gutter, so no body can imitate it.
pub(crate) const GAP: &str = "[…]";
/// The room for each of the two, in UTF-16 units. Attachments take some of it for their own lines.
const HALF_UNITS: usize = 600;
const HALF_UNITS_BESIDE_FILES: usize = 200;
/// What gutters add to a half that is one long line.
const GUTTER_UNITS: usize = 20;

/// The guttered lines of a preview, with the gap among them.
pub(crate) fn lines(envelope: &Envelope, text: &str) -> String {
    let room = if envelope.attachments.is_empty() { HALF_UNITS } else { HALF_UNITS_BESIDE_FILES };
    let text = text.trim_end();
    let start = &text[..bytes_within(text.chars(), room - GUTTER_UNITS)];
    let end = &text[text.len() - bytes_within(text.chars().rev(), room - GUTTER_UNITS)..];
    // A cut line is left out where whole ones fill most of the room.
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
    let fits = |character: &char| room.checked_sub(character.len_utf16()).map(|left| room = left).is_some();
    characters.take_while(fits).map(char::len_utf8).sum()
}
