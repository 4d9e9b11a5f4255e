//! Comparing what a model was given with a message's text. This crate compares, so that no other crate needs the text.

use std::collections::HashSet;
use std::sync::Arc;

use xxhash_rust::xxh64::xxh64;

use crate::frame::{self, Ending};
use crate::{Envelope, preview, text};

/// Part or all of one message, as a transcript shows that the model was given it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sighting {
    /// A frame's kind, and the [`hash`] of the message's lines in the frame, with their leading `|` or `+`.
    Frame(Ending, u64),
    /// The [`hash`] of one field of a JSON object that holds the message's id. The field may be the message's text.
    Field(u64),
    /// The output of a tool call that printed lines of the message's file.
    FileLines(Arc<str>),
    /// The output of a tool call that printed the whole of the message's file. If the file has no final newline, the
    /// last line runs into whatever was printed next.
    WholeFile(Arc<str>),
}

/// How much of a message the model has seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receipt {
    Whole,
    Preview,
}

/// Hashes `text`, ignoring the changes that clients make to text on its way to the model.
///
/// Clients turn tabs into spaces, and escape their own tags with a backslash or an HTML entity. Such changes lose no
/// text, so they do not change the hash. Every line end and every other character counts.
pub fn hash(text: &str) -> u64 {
    xxh64(essence(text).as_bytes(), 0)
}

/// Maps every non-ASCII symbol to `<`. A client may take any such symbol for a disguised angle bracket,
/// and replace the symbol with a real bracket.
fn plain_bracket(character: char) -> char {
    let is_symbol = !character.is_ascii() && (!character.is_alphanumeric() || character == 'ᐸ');
    if is_symbol { '<' } else { character }
}

fn essence(text: &str) -> String {
    let is_kept =
        |character: &char| *character == '\n' || !(character.is_whitespace() || "\\\u{feff}".contains(*character));
    let kept: String = text.chars().filter(is_kept).map(plain_bracket).collect();
    // A client may escape an entity that the sender wrote (`&lt;` becomes `&amp;lt;`), so drop each `amp;` after a `&`.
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

/// Whether tool calls printed all of `text`: either one output holds all the lines in a row, or the outputs together
/// hold every line under the right line number.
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
        // A command may have saved an answer in another file, where the line numbers differ.
        // So also compare without numbers.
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

/// Splits a line as file-reading tools print it (a line number, a separator, the text) into the number and the text.
fn numbered(line: &str) -> Option<(usize, &str)> {
    let (number, text) = line.trim_start().split_once(['\t', '→', ':', '.', '|']).unwrap_or((line.trim(), ""));
    Some((number.parse().ok()?, text))
}
