//! Errors for subcommands that callers guess, such as `ccmail send`, whose job another command does.

use std::ffi::OsString;

use engine::failure::Failure;
use engine::wording::quote_exactly;

/// If `arguments` start with a guessed subcommand, returns an error that names the right command.
pub fn other_command(arguments: &[OsString]) -> Option<Failure> {
    let at = arguments.iter().position(|word| word != "--json")?;
    let guess = arguments[at].to_str()?;
    let (command, usual) = match guess {
        "send" => ("ccsend", "SESSION 'TEXT'"),
        "ask" => ("ccsend --ask", "SESSION 'QUESTION'"),
        "reply" => ("ccsend --re", "MESSAGE 'TEXT'"),
        "list" => ("ccsend --list", ""),
        "read" => ("ccread", "SESSION"),
        _ => return None,
    };
    let given: Option<Vec<_>> = arguments[at + 1..].iter().map(|word| quote_exactly(word.to_str()?)).collect();
    let rest = given.filter(|words| !words.is_empty()).map_or(usual.to_owned(), |words| words.join(" "));
    let failure =
        Failure::usage(format!("there is no ccmail {guess}")).hint(format!("run: {command} {rest}").trim_end());
    Some(failure.hints((guess == "read").then_some("for mail: ccmail inbox, or ccmail show MESSAGE")))
}
