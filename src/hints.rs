//! What to run next, in words.

use engine::failure::{Failure, Hint};
use engine::wording::quote;

use crate::output::warn;

pub fn hint_text(hint: &Hint) -> String {
    match hint {
        Hint::Text(text) => text.clone(),
        Hint::FreeSpace => "free some disk space, for one with: ccmail gc".to_owned(),
        Hint::MakeWritable => make_writable(),
        Hint::RunDoctor => "check the mailbox with: ccmail doctor".to_owned(),
        Hint::MakePrivate(path) => format!("make it private with: chmod 700 {}", quote(&path.to_string_lossy())),
        Hint::UseOwnMailbox => "set CCREAD_MAILBOX to a folder of your own".to_owned(),
        Hint::RemovePlanted(path) => format!("see what put it there, then: rm {}", quote(&path.to_string_lossy())),
        Hint::LetItRead(session) => {
            format!("it has to read its mail first. See it with: ccmail log {}", session.short())
        }
        Hint::EndStoppedProcess => "continue or end the stopped ccmail or ccsend, then try again".to_owned(),
        Hint::DoNotSendAgain(id) => format!("do not send it again. Check it with: ccmail status {id}"),
        Hint::StartWithFirstPart(id) => format!("start with: ccmail show {id} --part 1"),
    }
}

pub fn warn_of_hints(failure: &Failure) {
    for hint in &failure.hints {
        warn(format!("  {}", hint_text(hint)));
    }
}

/// The usual reason for a read-only mailbox is the calling agent's sandbox.
fn make_writable() -> String {
    let around = agents::all().filter(|agent| agent.variables().any(|name| std::env::var_os(name).is_some()));
    let settings: Vec<&str> = around.filter_map(|agent| agent.facts().sandbox_setting).collect();
    if settings.is_empty() {
        return "make the mailbox writable, or set CCREAD_MAILBOX to a folder that is".to_owned();
    }
    format!(
        "if this is a sandbox, ask your user to add the mailbox to {}, or to run: ccmail setup",
        settings.join(" or ")
    )
}
