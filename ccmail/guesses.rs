//! Subcommands that callers guess, and that are the job of another command.

use std::ffi::OsString;

use engine::failure::Failure;
use engine::wording::quote;
use mailbox_core::text::one_line;

/// The error for such a guess, with the command that does it.
pub fn other_command(arguments: &[OsString]) -> Option<Failure> {
    let at = arguments.iter().position(|word| word != "--json")?;
    let guess = arguments[at].to_str()?;
    let (command, usual) = match guess {
        "send" => ("ccsend", r#"SESSION "TEXT""#),
        "ask" => ("ccsend --ask", r#"SESSION "QUESTION""#),
        "reply" => ("ccsend --re", r#"MESSAGE "TEXT""#),
        "list" => ("ccsend --list", ""),
        "read" => ("ccread", "SESSION"),
        _ => return None,
    };
    let given = arguments[at + 1..].iter().map(|word| quote(&one_line(&word.to_string_lossy(), 200)).into_owned());
    let rest = Some(given.collect::<Vec<_>>().join(" ")).filter(|rest| !rest.is_empty()).unwrap_or(usual.to_owned());
    let failure =
        Failure::usage(format!("there is no ccmail {guess}")).hint(format!("run: {command} {rest}").trim_end());
    Some(failure.hints((guess == "read").then_some("for mail: ccmail inbox, or ccmail show MESSAGE")))
}
