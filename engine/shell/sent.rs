//! Recovers the mail that a session sent from its transcript: a `ccsend` command, and the verdicts that it printed. A
//! verdict is a line such as `✓ accepted for …`, which says that a message was stored.
//!
//! The mailbox has the exact bytes, but old mail is pruned, and searching the mailbox would cost more than searching
//! all transcripts.

use mailbox_core::MessageId;
use session_core::json::Raw;
use session_core::{Recipients, SentMail};

use crate::shell::grants::Grant;
use crate::shell::syntax::{self, Input, Output, SimpleCommand};

/// A message that `ccsend` says it has stored.
struct Stored {
    id: String,
    recipient: String,
}

/// The recipient and text of one `ccsend` command. Each is `None` if the command line does not make it certain.
struct Send {
    to: Option<String>,
    text: Option<String>,
}

/// The mail that `script` sent, going by its `output`. A command that printed no verdict may never have run, so it
/// counts as having sent nothing.
pub fn mail_sent_by(script: &str, output: &str) -> Vec<SentMail> {
    let mut stored: Vec<Stored> = output.lines().filter_map(verdict).collect();
    stored.dedup_by(|one, other| one.id == other.id);
    let mut sends: Vec<Send> = syntax::commands_run_by(script).iter().filter_map(send).collect();
    if stored.is_empty() || sends.is_empty() {
        return Vec::new();
    }
    let mail = |send: Send, stored: &[Stored]| {
        let named = || stored.iter().map(|one| one.recipient.as_str()).collect::<Vec<_>>().join(", ");
        let (to, messages) = (send.to.unwrap_or_else(named), stored.iter().map(|one| one.id.clone()).collect());
        // If the shell or a file supplied the text, show the script, which is the best record of that text.
        SentMail { text: send.text.unwrap_or_else(|| script.to_owned()), recipients: Recipients { to, messages } }
    };
    let has_one_recipient = |send: &Send| send.to.as_deref().is_some_and(|to| !["@all", "@repo"].contains(&to));
    if sends.len() == 1 {
        vec![mail(sends.remove(0), &stored)]
    } else if sends.len() == stored.len() && sends.iter().all(has_one_recipient) {
        sends.into_iter().zip(stored.chunks(1)).map(|(send, own)| mail(send, own)).collect()
    } else {
        vec![mail(Send { to: None, text: None }, &stored)]
    }
}

fn verdict(line: &str) -> Option<Stored> {
    if line.starts_with('{') {
        let fields = Raw(line).object();
        let is_new = fields.get("state").is_string() && !fields.get("repeated").is_true();
        if !is_new {
            return None;
        }
        let id = fields.word("id").parse::<MessageId>().ok()?;
        return Some(Stored { id: id.to_string(), recipient: fields.string("to") });
    }
    let rest = ["✓ accepted for ", "⏸ queued for "].iter().find_map(|start| line.trim_start().strip_prefix(start))?;
    // The line goes on `RECIPIENT as ID`. A session's title can contain " as " too, so accept only a recipient that is
    // one word, or ends with its id in parentheses.
    rest.match_indices(" as ").find_map(|(at, word)| {
        let (recipient, id) = (&rest[..at], rest[at + word.len()..].split_once([',', ':'])?.0);
        let id = id.parse::<MessageId>().ok()?;
        if recipient.contains(' ') && !recipient.ends_with(')') {
            return None;
        }
        Some(Stored { id: id.to_string(), recipient: recipient.to_owned() })
    })
}

fn send(command: &SimpleCommand) -> Option<Send> {
    let (_, arguments) = Grant::of(command.unwrapped()).filter(|(grant, _)| grant.command == "ccsend")?;
    let (file, has_attachment) = (arguments.values("--file").next(), arguments.has("--attach"));
    let (to, words) = match &arguments.operands[..] {
        words @ ([] | [_]) if arguments.has("--re") && (file.is_none() || words.is_empty()) => (None, words),
        [_] if file.is_none() && !has_attachment => return None,
        [to, words @ ..] => (Some(*to), words),
        [] => return None,
    };
    let text = match (file, words) {
        (Some("-"), _) | (None, ["-"]) if command.input == Input::Text => Some(command.text.trim_end().to_owned()),
        (Some(_), _) | (None, [] | ["-"]) => None,
        (None, words) => Some(words.join(" ")),
    };
    // If this command's output was redirected, any verdict in the call's output is another command's.
    if command.output == Output::Captured {
        return Some(Send { to: None, text: None });
    }
    let attachments: String = arguments.values("--attach").map(|path| format!("\n[attachment: {path}]")).collect();
    Some(Send {
        to: to.filter(|to| !to.contains('$') && !arguments.has("--also")).map(str::to_owned),
        text: if command.is_expanded { None } else { text.map(|text| text + &attachments) },
    })
}
