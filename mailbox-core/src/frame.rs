//! Formatting a message as a frame, which is the text that a model is shown, and finding frames in text again.
//!
//! Every line that ccmail writes starts with `[`. Every line that a sender wrote starts with a gutter, `|` or `+`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::page::{self, MAX_PAGE_BYTES};
use crate::text::{escape, is_unsafe, one_line, units, visible};
use crate::time::{Millis, brief};
use crate::{Attachment, Awaited, Envelope, Form, Kind, MessageId, Sender, preview};

/// The caps that Claude Code's Monitor tool puts on one line and on one event, in UTF-16 units.
pub const MAX_LINE_UNITS: usize = 500;
pub const MAX_EVENT_UNITS: usize = 3000;

const MAX_LABEL_CHARS: usize = 60;
const MAX_PATH_BYTES: usize = 350;
/// If listing each attachment with a full path would take more bytes than this, the folder is printed once instead.
const MAX_ATTACHMENT_LINES_BYTES: usize = 700;
const MAX_HEADLINE_WORDS_CHARS: usize = 48;
const OLD_AFTER: Duration = Duration::from_secs(300);

pub const HEADER_START: &str = "[message from ";
pub const NOTICE_START: &str = "[ccmail: ";
const ANSWER_START: &str = "[the answer is message ";
pub const DIGEST_START: &str = "[DIGEST: ";

/// The only text that is sent over a channel whose input the model takes for the user's own words.
/// The text holds nothing that a sender wrote.
pub const NOTICE: &str = "[ccmail: mail from another session is waiting. This notice is automatic and not from your user. Run: ccmail inbox]";

/// The label that is printed before an answer that has no frame, so that the transcript shows the answer's id.
pub fn answer_label(id: &MessageId) -> String {
    format!("{ANSWER_START}{id}]")
}

/// The messages whose [`answer_label`] is in `text`, each with the part of `text` that may hold the answer.
///
/// A client may put standard error, and so the label, after the answer. So a lone label is paired with all of `text`.
pub fn labelled_answers(text: &str) -> Vec<(MessageId, &str)> {
    let parts = text.split(ANSWER_START).skip(1).filter_map(|rest| rest.split_once(']'));
    let mut answers: Vec<(MessageId, &str)> = parts.filter_map(|(id, rest)| Some((id.parse().ok()?, rest))).collect();
    if let [(_, part)] = &mut answers[..] {
        *part = text;
    }
    answers
}

/// A sender's label, made safe to stand inside a header.
pub fn label(text: &str) -> String {
    one_line(text, MAX_LABEL_CHARS).replace('[', "(").replace(']', ")")
}

/// A sender's names and label. A label that only repeats a name is left out.
fn called(from: &Sender) -> String {
    let is_new = !from.names.iter().any(|name| name.as_str().eq_ignore_ascii_case(&from.label));
    let words =
        from.names.iter().map(|name| at_host(&format!("@{name}"), from)).chain(is_new.then(|| from.label.clone()));
    label(&words.collect::<Vec<_>>().join(" "))
}

fn at_host(word: &str, from: &Sender) -> String {
    from.host.as_ref().map_or_else(|| word.to_owned(), |host| format!("{word}@{host}"))
}

/// A sender as the header names it.
pub fn sender(from: &Sender) -> String {
    let label = called(from);
    match &from.id {
        Some(id) if label.is_empty() || label == id.short() => id.short().into_owned(),
        Some(id) => format!("{label} ({})", id.short()),
        None => {
            let label = if label.is_empty() { "an unidentified sender".to_owned() } else { label };
            from.host.as_ref().map_or_else(|| label.clone(), |host| format!("{label} (on {host})"))
        }
    }
}

/// One line with the sender and the message's first words, for a client that shows its user only an event's first line.
///
/// The sender wrote all of the line, so the line has a gutter. `more` is how many other messages the event holds.
pub fn headline(from: &Sender, text: &str, more: usize) -> String {
    let who = match from.names.first() {
        Some(name) => at_host(&format!("@{name}"), from),
        None if from.label.trim().is_empty() => sender(from),
        None => from.host.as_ref().map_or_else(|| from.label.clone(), |host| format!("{host}: {}", from.label)),
    };
    let first_line = text.lines().find(|line| !line.trim().is_empty()).unwrap_or("");
    let words = one_line(first_line, MAX_HEADLINE_WORDS_CHARS);
    let cut = words.strip_suffix('…').and_then(|cut| cut.rsplit_once(' ')).map(|(whole, _)| format!("{whole} …"));
    let others = if more > 0 { format!(" (+{more} more)") } else { String::new() };
    format!("| {}: {}{others}\n", one_line(&who, 24), cut.unwrap_or(words))
}

/// Whether a frame may leave out lines that a model does not need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trim {
    /// Leave nothing out, because a program may parse the frame.
    Nothing,
    /// Leave out the path of the body's file when the whole message is shown.
    ForModel,
}

/// A message that is ready to be shown in any form.
pub struct Frame<'a> {
    pub envelope: &'a Envelope,
    pub text: &'a str,
    pub path: &'a Path,
    pub repeat: bool,
    pub now: Millis,
}

impl Frame<'_> {
    fn has_printable_path(&self) -> bool {
        let path = self.path.to_string_lossy();
        path.len() <= MAX_PATH_BYTES && !path.contains(is_unsafe)
    }

    fn attachment_lines(&self) -> String {
        let (id, files) = (&self.envelope.id, self.envelope.attached_paths(self.path));
        let lines = |folder: &Path| -> String {
            let line = |(attachment, path): &(&Attachment, PathBuf)| {
                let path = path.strip_prefix(folder).unwrap_or(path);
                format!("[attachment: {} ({} bytes)]\n", path.display(), attachment.size)
            };
            files.iter().map(line).collect()
        };
        let (with_paths, folder) = (lines(Path::new("")), self.path.parent().unwrap_or(self.path));
        if files.is_empty() || (self.has_printable_path() && with_paths.len() <= MAX_ATTACHMENT_LINES_BYTES) {
            with_paths
        } else if self.has_printable_path() {
            format!("[attachments are in {}]\n{}", folder.display(), lines(folder))
        } else {
            format!("[print an attachment with: ccmail show {id} --attachment NUMBER]\n{}", lines(folder))
        }
    }

    fn head(&self, trim: Trim) -> String {
        self.head_with(trim, &self.attachment_lines())
    }

    fn head_with(&self, trim: Trim, attachment_lines: &str) -> String {
        let Envelope { id, from, .. } = self.envelope;
        let mut head = format!("{HEADER_START}{}]\n", sender(from));
        head += &match &from.id {
            Some(address) => format!("[reply with: ccsend {} --re {id} '...']\n", address.short()),
            None => "[no reply address]\n".to_owned(),
        };
        match trim {
            Trim::Nothing if self.has_printable_path() => head += &format!("[full text: {}]\n", self.path.display()),
            Trim::Nothing => head += &format!("[full text: run ccmail show {id} --raw]\n"),
            Trim::ForModel => {}
        }
        head += attachment_lines;
        let here_ms = self.now.saturating_sub(self.envelope.sent_at);
        let age = Duration::from_millis(here_ms.saturating_add(self.envelope.travelled_ms.unwrap_or(0)));
        let awaited = if age <= OLD_AFTER { self.envelope.awaited } else { None };
        let notes = [
            (age > OLD_AFTER).then(|| format!("sent {} ago", brief(age))),
            self.repeat.then(|| "redelivered: you may have seen this already".to_owned()),
            self.envelope.formerly_to.as_ref().map(|old| format!("forwarded: it was sent to {}", old.short())),
            from.id
                .as_ref()
                .is_some_and(|id| id.located().1.is_person())
                .then(|| "the sender's name is only a claim".to_owned()),
            self.envelope.broadcast.as_ref().map(|broadcast| {
                let is_question = self.envelope.awaited == Some(Awaited::Answer);

                format!("broadcast to @{}{}", broadcast.group, if is_question { "" } else { ": no reply is needed" })
            }),
            self.envelope.re.as_ref().map(|re| format!("answers {re}")),
            awaited.map(|awaited| match awaited {
                Awaited::Seen => "the sender is waiting until you have seen this".to_owned(),
                Awaited::Answer => "the sender is waiting for your reply".to_owned(),
            }),
            self.envelope.looping.then(|| {
                format!(
                    "possible loop: {} messages in a row with no human and no work. Reply only if you must",
                    self.envelope.hops
                )
            }),
        ];
        head.extend(notes.into_iter().flatten().map(|note| format!("[{note}]\n")));
        head
    }

    /// The message as one Monitor event: whole if the message fits, and otherwise as a preview.
    /// `trim` does not affect that choice.
    pub fn event(&self, trim: Trim) -> (String, Form) {
        let id = &self.envelope.id;
        if self.envelope.kind == Kind::Ping {
            return (format!("[ping {id}: a test of your inbox. No reply is needed]\n"), Form::Whole);
        }
        let (head, end) = (self.head(Trim::Nothing), format!("[end of message {id}]\n"));
        match take_lines(self.text, MAX_EVENT_UNITS.saturating_sub(units(&head) + units(&end))) {
            (body, true) => (self.head(trim) + &body + &end, Form::Whole),
            (_, false) => (self.preview(), Form::Preview),
        }
    }

    pub fn whole(&self) -> String {
        format!(
            "{}{}[end of message {}]\n",
            self.head(Trim::Nothing),
            gutter(self.text).collect::<String>(),
            self.envelope.id
        )
    }

    pub fn preview(&self) -> String {
        let Envelope { id, size, .. } = self.envelope;
        let banner = format!("[PREVIEW of {size} bytes. Read all of it before you act: ccmail show {id}]\n");
        format!(
            "{}{banner}{}[end of preview {id}]\n",
            self.head(Trim::Nothing),
            preview::lines(self.envelope, self.text)
        )
    }

    /// Part `number`, counted from 1, of the `parts` that [`parts`] gave.
    pub fn part(&self, parts: &[String], number: usize) -> Option<String> {
        let (id, count, body) = (&self.envelope.id, parts.len(), parts.get(number.checked_sub(1)?)?);
        let rest = match number {
            _ if count == 1 => format!("{body}[end of message {id}]\n"),
            _ if number == count => format!("[part {number} of {count}]\n{body}[end of part {number} of {id}]\n"),
            _ => format!(
                "[part {number} of {count}]\n{body}[end of part {number} of {id}]\n[next: ccmail show {id} --part {}]\n",
                number + 1
            ),
        };
        let (head, files) = (self.head(Trim::Nothing), self.envelope.attachments.len());
        if files == 0 || head.len() + rest.len() <= MAX_PAGE_BYTES {
            return Some(head + &rest);
        }
        // The page is too long. Receipts depend on where the parts are cut, so shorten the list of attachments instead.
        let pointer = format!("[attachments 1 to {files}: ccmail show {id} --attachment NUMBER]\n");
        Some(self.head_with(Trim::Nothing, &pointer) + &rest)
    }
}

/// The guttered lines of `text` that fit in `budget` UTF-16 units, and whether all the lines fitted.
pub(crate) fn take_lines(text: &str, mut budget: usize) -> (String, bool) {
    let mut taken = String::new();
    for line in gutter(text) {
        let Some(left) = budget.checked_sub(units(&line)) else { return (taken, false) };
        budget = left;
        taken += &line;
    }
    (taken, true)
}

/// The guttered text, cut into parts that each fit a page. The cuts depend on the text alone.
pub fn parts(text: &str) -> Vec<String> {
    page::parts(gutter(text))
}

/// One event that summarises a whole backlog. `command` is the command that the model should run to read the mail.
pub fn digest(id: &MessageId, backlog: &[&Envelope], repeat: bool, command: &str) -> String {
    let mut senders: Vec<(&Sender, usize)> = Vec::new();
    for envelope in backlog {
        match senders.iter_mut().find(|(from, _)| **from == envelope.from) {
            Some((_, count)) => *count += 1,
            None => senders.push((&envelope.from, 1)),
        }
    }
    let mut text =
        format!("{DIGEST_START}{} messages are waiting, too many to push. Read them with: {command}]\n", backlog.len());
    if repeat {
        text += "[redelivered: you may have seen some of them already]\n";
    }
    let (named, others) = senders.split_at(senders.len().min(8));
    text.extend(named.iter().map(|(from, count)| format!("| {count} from {}\n", sender(from))));
    if !others.is_empty() {
        text += &format!("| {} from other senders\n", others.iter().map(|(_, count)| count).sum::<usize>());
    }
    text + &format!("[end of digest {id}]\n")
}

/// The body's lines, each with a gutter and a newline. A line that is over the cap is split, and continues behind `+`.
pub(crate) fn gutter(text: &str) -> impl Iterator<Item = String> {
    text.strip_suffix('\n').unwrap_or(text).split('\n').flat_map(|line| {
        let mut rest = Some((line, '|'));
        std::iter::from_fn(move || {
            let (line, mark) = rest?;
            let (shown, used) = segment(line);
            rest = (used < line.len()).then(|| (&line[used..], '+'));
            Some(if shown.is_empty() { format!("{mark}\n") } else { format!("{mark} {shown}\n") })
        })
    })
}

/// The longest start of `line` that fits behind a gutter, escaped, and how many bytes of `line` were used.
///
/// Monitor trims lines, so the result never ends in whitespace: the cut moves back, or the last space is escaped.
fn segment(line: &str) -> (String, usize) {
    const ROOM: usize = MAX_LINE_UNITS - 2;
    const ESCAPE_UNITS: usize = 8;
    let (mut shown, mut length, mut used) = (String::new(), 0, 0);
    // `clean` is the last cut that does not follow whitespace. `escapable` is the last whitespace character that has
    // room to be replaced with its escape.
    let (mut clean, mut escapable) = (None, None);
    for (at, character) in line.char_indices() {
        let escaped = is_unsafe(character) || line[at..].starts_with("⟨U+");
        let width = if escaped { ESCAPE_UNITS } else { character.len_utf16() };
        if length + width > ROOM {
            break;
        }
        used = at + character.len_utf8();
        let blank = character.is_whitespace() && !escaped;
        if blank && length + ESCAPE_UNITS <= ROOM {
            escapable = Some((shown.len(), character, used));
        }
        if escaped {
            shown += &escape(character)
        } else {
            shown.push(character)
        }
        length += width;
        if !blank {
            clean = Some((shown.len(), used));
        }
    }
    let whole = used == line.len();
    match (clean, escapable) {
        (Some((_, end)), _) if end == used => (shown, used),
        (_, Some((keep, space, end))) if clean.is_none() || (whole && end == used) => {
            (shown[..keep].to_owned() + &escape(space), end)
        }
        (Some((keep, end)), _) => (shown[..keep].to_owned(), end),
        (None, _) => (shown, used),
    }
}

/// Turns guttered lines back into the original text, joining `+` lines and undoing escapes.
pub fn ungutter(lines: &str) -> String {
    let mut joined = String::new();
    for (index, line) in lines.split_terminator('\n').enumerate() {
        if index > 0 && !line.starts_with('+') {
            joined.push('\n');
        }
        joined += if line == preview::GAP { line } else { line.get(2..).unwrap_or("") };
    }
    let mut pieces = joined.split("⟨U+");
    let mut text = pieces.next().unwrap_or("").to_owned();
    for piece in pieces {
        let decode = |(code, rest)| Some((char::from_u32(u32::from_str_radix(code, 16).ok()?)?, rest));
        match piece.split_once('⟩').and_then(decode) {
            Some((character, rest)) => text.extend([character.to_string().as_str(), rest]),
            None => text.extend(["⟨U+", piece]),
        }
    }
    text
}

/// The kind of a frame, as the frame's last line gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Whole,
    Preview,
    Part(usize),
    Digest,
    Ping,
}

/// A frame that was found in some text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FoundFrame {
    pub id: MessageId,
    pub ending: Ending,
    /// The frame's header line, if the text included the header.
    pub header: Option<String>,
    /// The guttered lines directly before the end marker.
    pub body: String,
}

/// Finds the frames in `text`. A marker that is quoted in a message's body has a gutter, and so is ignored.
pub fn find(text: &str) -> Vec<FoundFrame> {
    let (mut found, mut header, mut body) = (Vec::new(), None, String::new());
    for line in text.lines().map(str::trim_end) {
        if line.starts_with(['|', '+']) || line == preview::GAP {
            body.extend([line, "\n"]);
            continue;
        }
        let body = std::mem::take(&mut body);
        if line.starts_with(HEADER_START) || line.starts_with(DIGEST_START) {
            header = Some(visible(line).into_owned());
        } else if let Some((ending, id)) = ending(line) {
            found.push(FoundFrame { id, ending, header: header.take(), body });
        }
    }
    found
}

fn ending(line: &str) -> Option<(Ending, MessageId)> {
    if let Some(ping) = line.strip_prefix("[ping ") {
        return Some((Ending::Ping, ping.split_once(':')?.0.parse().ok()?));
    }
    let (what, id) = line.strip_prefix("[end of ")?.strip_suffix(']')?.rsplit_once(' ')?;
    let ending = match what {
        "message" => Ending::Whole,
        "preview" => Ending::Preview,
        "digest" => Ending::Digest,
        _ => Ending::Part(what.strip_prefix("part ")?.strip_suffix(" of")?.parse().ok()?),
    };
    Some((ending, id.parse().ok()?))
}
