//! Comparing what a model was given with a message's text. It is done here so that the text need not leave this crate.

use std::collections::HashSet;
use std::sync::Arc;

use xxhash_rust::xxh64::xxh64;

use crate::frame::{self, Ending};
use crate::{Envelope, preview, text};

/// Some of one message, as the model was given it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sighting {
    /// A frame, with the [`hash`] of its guttered lines.
    Frame(Ending, u64),
    /// A field of a JSON object that names the message, as its [`hash`].
    Field(u64),
    /// The output of a tool call that printed lines of the message's file.
    FileLines(Arc<str>),
    /// The output of a call that printed all of it. A file with no final newline shares a line with what follows.
    WholeFile(Arc<str>),
}

/// How much of a message the model has seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receipt {
    Whole,
    Preview,
}

/// Names `text` by what clients leave of it.
///
/// They turn tabs into spaces, and defuse their own tags with a backslash or an entity. None of that cuts the text, so
/// none of it counts here. Every line end and every other character does.
pub fn hash(text: &str) -> u64 {
    xxh64(essence(text).as_bytes(), 0)
}

/// A client may take any symbol for a disguised angle bracket, and put a real one in its place.
fn plain_bracket(character: char) -> char {
    let is_symbol = !character.is_ascii() && (!character.is_alphanumeric() || character == 'ᐸ');
    if is_symbol { '<' } else { character }
}

fn essence(text: &str) -> String {
    let is_kept =
        |character: &char| *character == '\n' || !(character.is_whitespace() || "\\\u{feff}".contains(*character));
    let kept: String = text.chars().filter(is_kept).map(plain_bracket).collect();
    // A client may escape an entity that the sender wrote, so each `amp;` after an ampersand goes.
    let mut pieces = kept.split('&');
    let mut essence = pieces.next().unwrap_or("").to_owned();
    for piece in pieces.map(|piece| piece.trim_start_matches("amp;")) {
        match (piece.strip_prefix("lt;"), piece.strip_prefix("gt;")) {
            (Some(rest), _) => essence.extend(["<", rest]),
            (_, Some(rest)) => essence.extend([">", rest]),
            (None, None) => essence.extend(["&", piece]),
        }
    }
    essence
}

/// What `sightings` prove about the message with this envelope and text.
pub(crate) fn receipt(envelope: &Envelope, text: &str, sightings: &[Sighting]) -> Option<Receipt> {
    let parts = frame::parts(text);
    let has = |ending, body: &str| sightings.contains(&Sighting::Frame(ending, hash(body)));
    let whole = has(Ending::Whole, &parts.concat())
        || parts.iter().zip(1..).all(|(part, number)| has(Ending::Part(number), part))
        || sightings.contains(&Sighting::Field(hash(text)))
        || was_read_as_file(text, sightings)
        || (envelope.re.is_some() && was_read_as_file(&text::visible(text), sightings));
    if whole {
        return Some(Receipt::Whole);
    }
    let previewed = has(Ending::Preview, &preview::lines(envelope, text)) || has(Ending::Part(1), parts.first()?);
    previewed.then_some(Receipt::Preview)
}

/// Whether one output holds all the lines in a row, or the outputs together hold each under its number.
fn was_read_as_file(text: &str, sightings: &[Sighting]) -> bool {
    // A file's own line ends may be CRs.
    let lines_of = |text: &str| essence(&text.replace("\r\n", "\n").replace('\r', "\n"));
    let (wanted, mut numbered_lines) = (lines_of(text.trim()), HashSet::new());
    for sighting in sightings {
        let (output, edge) = match sighting {
            Sighting::FileLines(output) => (output, "\n"),
            Sighting::WholeFile(output) => (output, ""),
            Sighting::Frame(..) | Sighting::Field(_) => continue,
        };
        let holds_it = |output: &str| format!("\n{}\n", lines_of(output)).contains(&format!("{edge}{wanted}{edge}"));
        // An answer that a command has left in a file is read from there under other numbers.
        let unnumbered = || Vec::from_iter(output.lines().filter_map(numbered).map(|(_, line)| line)).join("\n");
        if !wanted.is_empty() && (holds_it(output) || holds_it(&unnumbered())) {
            return true;
        }
        numbered_lines
            .extend(output.lines().filter_map(numbered).map(|(number, line)| (number, lines_of(line.trim_end()))));
    }
    numbered_lines.contains(&(1, wanted))
        || text.trim_end().lines().zip(1..).all(|(line, number)| numbered_lines.contains(&(number, lines_of(line))))
}

/// A line as file-reading tools print it: its number, a separator, and the text.
fn numbered(line: &str) -> Option<(usize, &str)> {
    let (number, text) = line.trim_start().split_once(['\t', '→', ':', '.', '|']).unwrap_or((line.trim(), ""));
    Some((number.parse().ok()?, text))
}
