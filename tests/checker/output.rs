//! The bodies that the checker sends, and the reading of them back out of frames and JSON.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::history::{FileState, Token};

const BROADCAST_MARK: &str = " for all";

/// A long body is previewed by a framing watcher, and still fits one page of `ccmail inbox`.
pub fn body(token: Token, long: bool) -> String {
    let filling = if long { "\nthe quick brown fox jumps over the lazy dog".repeat(90) } else { String::new() };
    format!("token-{token}-start{filling} token-{token}-end")
}

/// The body of every copy of a broadcast.
pub fn broadcast_body(broadcast: Token) -> String {
    body(broadcast, false) + BROADCAST_MARK
}

/// The copies of a broadcast have one body, so each is known by its id. No other token is as large.
pub fn token_of_copy(id: &str) -> Token {
    let mut hasher = DefaultHasher::new();
    id.hash(&mut hasher);
    hasher.finish() as Token | 1 << 31
}

/// The name and the bytes of a message's attachment, counted from 0. The second is empty, and the rest are no text.
pub fn attachment(token: Token, number: usize) -> (String, Vec<u8>) {
    let bytes = [format!("{token} {number}").as_bytes(), b"\0\xff\r\n"].concat();
    (format!("file{number}-of-{token}"), bytes.repeat(if number == 1 { 0 } else { 500 }))
}

/// The message that a file of this name was attached to, if it was.
pub fn attached_to(file_name: &str) -> Option<Token> {
    file_name.rsplit_once("-of-")?.1.parse().ok()
}

/// A body, or the start of one, in a command's output.
#[derive(Clone, Debug)]
pub struct Printed {
    pub token: Token,
    pub id: String,
    /// The session whose mail it is, by the output's own account.
    pub to: String,
    pub broadcast: Option<Token>,
    pub whole: bool,
    pub labelled: bool,
    /// The path and the size of each attachment.
    files: Vec<(PathBuf, u64)>,
}

impl Printed {
    fn new(text: &str, id: &str, to: &str, labelled: bool, files: Vec<(PathBuf, u64)>) -> Option<Printed> {
        let token = text.split_once("token-")?.1.split_once("-start")?.0.parse().ok()?;
        let broadcast = (text == broadcast_body(token)).then_some(token);
        let whole = broadcast.is_some() || [false, true].into_iter().any(|long| text == body(token, long));
        let token = broadcast.map_or(token, |_| token_of_copy(id));
        Some(Printed { token, id: id.to_owned(), to: to.to_owned(), broadcast, whole, labelled, files })
    }

    /// Reads the attachments that were listed.
    pub fn read_files(&self) -> Vec<FileState> {
        let read = |(number, (path, size)): (usize, &(PathBuf, u64))| match fs::read(path) {
            Ok(bytes) if bytes == attachment(self.token, number).1 && bytes.len() as u64 == *size => FileState::Intact,
            Ok(_) => FileState::Different,
            Err(_) => FileState::Missing,
        };
        self.files.iter().enumerate().map(read).collect()
    }
}

#[derive(Clone, Debug)]
pub struct State {
    pub id: String,
    pub to: String,
    pub state: String,
    pub is_final: bool,
    /// Whether a send only repeated a key.
    pub repeated: bool,
}

/// A frame or a line of JSON. A notice from ccmail itself has neither a body of ours nor a state.
#[derive(Clone, Debug, Default)]
pub struct Item {
    pub text: String,
    pub printed: Option<Printed>,
    pub state: Option<State>,
    pub is_digest: bool,
}

impl Item {
    /// Whether it is a message from ccmail itself, given that a watcher or `ccmail inbox` printed it.
    pub fn is_notice(&self) -> bool {
        self.printed.is_none() && !self.is_digest
    }
}

/// Cuts output into items as it arrives. An item that its writer never finished is not given.
#[derive(Default)]
pub struct Splitter {
    line: Vec<u8>,
    frame: String,
}

impl Splitter {
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Item> {
        let mut items = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(piece);
            if !piece.ends_with(b"\n") {
                continue;
            }
            let line = String::from_utf8(std::mem::take(&mut self.line)).unwrap();
            if line.starts_with('{') {
                items.push(json_item(line));
                continue;
            }
            self.frame += &line;
            if line.starts_with("[end of ") {
                items.push(frame_item(std::mem::take(&mut self.frame)));
            }
        }
        items
    }
}

fn json_item(text: String) -> Item {
    let line: Value = serde_json::from_str(&text).unwrap_or_else(|error| panic!("{error}: {text}"));
    let field = |name: &str| line[name].as_str();
    // A line with an answer describes the question, and carries the other message's text.
    let (body, id, files) = match field("answer") {
        Some(_) => ("answer", "answer_id", "answer_attachments"),
        None => ("body", "id", "attachments"),
    };
    let file = |file: &Value| Some((file["path"].as_str()?.into(), file["size"].as_u64()?));
    let files = line[files].as_array().into_iter().flatten().filter_map(file).collect();
    let printed = || Printed::new(field(body)?, field(id)?, field("to")?, line["redelivered"] == true, files);
    let state = || {
        let (id, state) = (field("id")?.to_owned(), field("state")?.to_owned());
        Some(State {
            id,
            to: field("to")?.to_owned(),
            state,
            is_final: line["final"] == true,
            repeated: line["repeated"] == true,
        })
    };
    Item { printed: printed(), state: state(), is_digest: false, text }
}

fn frame_item(text: String) -> Item {
    let note = |start: &str| text.lines().find_map(|line| line.strip_prefix(start));
    let folder = Path::new(note("[attachments are in ").and_then(|rest| rest.strip_suffix(']')).unwrap_or(""));
    let file = |line: &str| {
        let (path, size) = line.strip_prefix("[attachment: ")?.strip_suffix(" bytes)]")?.rsplit_once(" (")?;
        Some((folder.join(path), size.parse().ok()?))
    };
    let files = text.lines().filter_map(file).collect();
    let printed = || {
        let mut path = note("[full text: ")?.strip_suffix(".md]")?.rsplit('/');
        // An event may start with a headline, which has a gutter too.
        let frame = text.lines().skip_while(|line| !line.starts_with('['));
        let body: Vec<&str> = frame.filter_map(|line| line.strip_prefix("| ")).collect();
        Printed::new(&body.join("\n"), path.next()?, path.next()?, note("[redelivered").is_some(), files)
    };
    Item { printed: printed(), state: None, is_digest: note("[end of digest ").is_some(), text }
}
