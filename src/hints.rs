//! Turning the engine's hints into text, with the shell command to run next.

use engine::failure::{Failure, Hint};
use engine::next_step::NextStep;
use engine::wording::quote;
use mailbox_core::internal::{Endpoint, Name};

use crate::output::warn;

pub fn hint_text(hint: &Hint) -> String {
    match hint {
        Hint::Text(text) => text.clone(),
        Hint::Next(purpose, step) => format!("{purpose}: {}", command_for(step)),
        Hint::FreeSpace => "free some disk space, for one with: ccmail gc".to_owned(),
        Hint::MakeWritable => make_writable(),
        Hint::RunDoctor => "check the mailbox with: ccmail doctor".to_owned(),
        Hint::MakePrivate(path) => format!("make it private with: chmod 700 {}", quote(&path.to_string_lossy())),
        Hint::UseOwnMailbox => "set CCREAD_MAILBOX to a folder of your own".to_owned(),
        Hint::RemovePlanted(path) => format!("see what put it there, then: rm {}", quote(&path.to_string_lossy())),
        Hint::EndStoppedProcess => "continue or end the stopped ccmail or ccsend, then try again".to_owned(),
    }
}

fn command_for(step: &NextStep) -> String {
    match step {
        NextStep::ListRecipients => "ccsend --list".to_owned(),
        NextStep::ListSessions => "ccread".to_owned(),
        NextStep::ListRecentSessions => "ccread --since 10m".to_owned(),
        NextStep::ListSubagents(session) => format!("ccread {session} --subagent"),
        NextStep::ListMessages => "ccmail log".to_owned(),
        NextStep::ListLinks => "ccmail link".to_owned(),
        NextStep::ListWatches => "ccmail watch".to_owned(),
        NextStep::Send { to: Some(to), re: Some(re) } => format!("ccsend {to} --re {re} '...'"),
        NextStep::Send { to: None, re: Some(re) } => format!("ccsend --re {re} '...'"),
        NextStep::Send { to, re: None } => format!("ccsend {} '...'", to.as_deref().unwrap_or("SESSION")),
        NextStep::ReadInbox => "ccmail inbox".to_owned(),
        NextStep::Show(id) => format!("ccmail show {id}"),
        NextStep::ShowFirstPart(id) => format!("ccmail show {id} --part 1"),
        NextStep::CheckStatus(id) => format!("ccmail status {id}"),
        NextStep::ReadLog(session) => format!("ccmail log {}", session.short()),
        NextStep::Cancel(id) => format!("ccmail cancel {id}"),
        NextStep::StopKeeping(id) => format!("ccmail cancel {id} --force"),
        NextStep::TakeName(name) => format!("ccmail name {}", name.as_ref().map_or("NAME", Name::as_str)),
        NextStep::Wait { sessions, .. } if sessions.is_empty() => "ccmail wait SESSION".to_owned(),
        NextStep::Wait { sessions, for_any } => {
            let sessions: Vec<_> = sessions.iter().map(Endpoint::short).collect();
            format!("ccmail wait {}{}", sessions.join(" "), if *for_any { " --any" } else { "" })
        }
        NextStep::StopWatching => "ccmail watch --stop".to_owned(),
        NextStep::Checkpoint => "ccmail checkpoint SESSION".to_owned(),
        NextStep::RunDoctor => "ccmail doctor".to_owned(),
        NextStep::RunLink => "ccmail link run".to_owned(),
    }
}

pub fn warn_of_hints(failure: &Failure) {
    for hint in &failure.hints {
        warn(format!("  {}", hint_text(hint)));
    }
}

/// The hint for a read-only mailbox. The usual cause is the calling agent's sandbox, so the hint names its setting.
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
