//! Parsing `ccsend`'s command line, allowing for the mistakes that models make. A mistake is either corrected or
//! refused, and never becomes part of the message.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ccmail::cli::ccsend::SendArgs;
use ccmail::exit::exit_from_parsing;
use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, FromArgMatches};
use engine::addressing::{address, far_sessions};
use engine::context::Context;
use engine::failure::{Failure, Result};
use engine::settings::duration;
use engine::wording::{quote, quote_exactly};
use mailbox_core::text::one_line;

/// The prefix that keeps clap from reading text that starts with a dash as a flag. No real argument can hold a NUL
/// byte.
const SHIELD: &str = "\0";

/// Parses the arguments. clap ends the process on the mistakes that it finds itself.
pub fn parse(context: &Context) -> Result<SendArgs> {
    let typed: Vec<OsString> = std::env::args_os().collect();
    let mut command = SendArgs::command();
    let shielded: Vec<OsString> = typed.iter().map(|word| shield(&command, word)).collect();
    let matches = match command.try_get_matches_from_mut(&shielded) {
        Ok(matches) => matches,
        Err(outcome) => {
            let slip = help_among_words(&mut command, &shielded, &typed);
            return Err(slip.unwrap_or_else(|| exit_from_parsing("ccsend", &outcome)));
        }
    };
    let mut args = SendArgs::from_arg_matches(&matches).unwrap_or_else(|error| exit_from_parsing("ccsend", &error));
    for word in &mut args.words {
        if let Some(text) = word.as_bytes().strip_prefix(SHIELD.as_bytes()) {
            *word = OsStr::from_bytes(text).to_owned();
        }
    }
    args.session = args.session.map(|session| session.trim_start_matches(SHIELD).to_owned());

    // Count the words after `--`, which are taken literally.
    let escaped = typed.iter().position(|word| word == "--").map_or(0, |at| typed.len() - at - 1);
    refuse_stray_duration(&matches, args.words.len() + 1 - escaped.min(args.words.len() + 1), &args)?;
    if escaped < args.words.len() {
        refuse_second_file(&matches, &args)?;
    }
    refuse_flag_among_words(&command, &matches, &typed, &args)?;
    if (1..args.words.len()).contains(&escaped) {
        return Err(cut_out("--", &typed, &args));
    }
    if escaped == 0 {
        refuse_second_recipient(context, &args)?;
        refuse_trailing_dash(&args)?;
    }
    take_lone_word_as_reply(context, &mut args)?;
    if escaped == 0 && args.words == ["-"] {
        args.file = args.words.pop().map(Into::into);
    }
    Ok(args)
}

/// Marks `word` as text if it starts with a dash and has a space, unless it is one of our flags, as in `--from=a b`.
fn shield(command: &clap::Command, word: &OsString) -> OsString {
    let bytes = word.as_bytes();
    let name = bytes.split(|&byte| byte == b'=').next().and_then(|name| name.strip_prefix(b"--"));
    let has_that_name = |flag: &clap::Arg| name.is_some() && flag.get_long().map(str::as_bytes) == name;
    let is_flag = command.get_arguments().any(|flag| has_that_name(flag) && flag.get_action().takes_values());
    let is_text = bytes.starts_with(b"-") && bytes.iter().any(u8::is_ascii_whitespace) && !is_flag;
    if is_text { as_text(word) } else { word.clone() }
}

fn as_text(word: &OsString) -> OsString {
    [OsStr::new(SHIELD), word].into_iter().collect()
}

/// Refuses `ccsend SESSION run ls -h now`, for which clap would print the help and exit 0.
fn help_among_words(command: &mut clap::Command, shielded: &[OsString], typed: &[OsString]) -> Option<Failure> {
    let is_help = |word: &OsString| ["-h", "--help", "-V", "--version"].iter().any(|flag| word == flag);
    let flag = typed.iter().find(|word| is_help(word))?;
    let line = shielded.iter().map(|word| if is_help(word) { as_text(word) } else { word.clone() });
    let args = SendArgs::from_arg_matches(&command.try_get_matches_from_mut(line).ok()?).ok()?;
    let [_, among @ .., _] = &args.words[..] else { return None };
    among.contains(&as_text(flag)).then(|| cut_out(&flag.to_string_lossy(), typed, &args))
}

/// The positions on the command line of the values of the argument `id`.
fn places(matches: &ArgMatches, id: &str) -> Vec<usize> {
    let is_given = matches.value_source(id) == Some(ValueSource::CommandLine);
    match matches.indices_of(id) {
        Some(indices) if is_given => indices.collect(),
        _ => Vec::new(),
    }
}

/// Refuses `--wait 30`, where `30` would become part of the message. Only the first `unescaped` positional arguments,
/// which come before `--`, are checked.
fn refuse_stray_duration(matches: &ArgMatches, unescaped: usize, args: &SendArgs) -> Result<()> {
    let flag = if args.ask { "ask" } else { "wait" };
    let Some(flag_at) = places(matches, flag).pop() else { return Ok(()) };
    let needed = if args.file.is_some() || args.re.is_some() || !args.attach.is_empty() { 1 } else { 2 };
    let values: Vec<&OsStr> = args.session.iter().map(OsStr::new).chain(args.words.iter().map(AsRef::as_ref)).collect();
    let placed = places(matches, "session").into_iter().chain(places(matches, "words")).zip(&values);
    let next = placed.take(unescaped).find(|(at, _)| *at == flag_at + 1).and_then(|(_, value)| value.to_str());
    // Refuse only a duration that the command could do without. With `--re`, SESSION is optional, so the second of two
    // values may be the whole message.
    let is_spare =
        values.len() > needed && !(args.re.is_some() && values.len() == 2 && next.map(OsStr::new) == Some(values[1]));
    match next.filter(|next| is_spare && duration(next).is_ok()) {
        Some(time) => {
            Err(Failure::usage(format!("--{flag} takes no value, so {time} would become part of the message"))
                .hint(format!("for a time limit: --{flag} --timeout {time}"))
                .hint("if it is part of the message, quote all of that"))
        }
        None => Ok(()),
    }
}

fn refuse_flag_among_words(
    command: &clap::Command,
    matches: &ArgMatches,
    typed: &[OsString],
    args: &SendArgs,
) -> Result<()> {
    let [first, .., last] = places(matches, "words")[..] else { return Ok(()) };
    let is_among =
        |flag: &&clap::Arg| places(matches, flag.get_id().as_str()).iter().any(|at| (first..last).contains(at));
    let flags = command
        .get_arguments()
        .filter(|flag| !flag.is_positional() && !["help", "version"].contains(&flag.get_id().as_str()));
    let Some(flag) = flags.into_iter().find(is_among).and_then(clap::Arg::get_long) else { return Ok(()) };
    Err(cut_out(&format!("--{flag}"), typed, args))
}

fn cut_out(flag: &str, typed: &[OsString], args: &SendArgs) -> Failure {
    // Skip past SESSION first, because the message may start with the same word.
    let session = args.session.as_deref().unwrap_or_default();
    let rest: Vec<&OsString> = typed.iter().skip(1).skip_while(|word| *word != session).skip(1).collect();
    let start = rest.iter().position(|word| Some(*word) == args.words.first()).unwrap_or(0);
    let end = rest.iter().rposition(|word| Some(*word) == args.words.last()).map_or(rest.len(), |at| at + 1);
    let text: Vec<_> = rest.iter().take(end).skip(start).map(|word| word.to_string_lossy()).collect();
    Failure::usage(format!("{flag} stands between words of the message, and would be cut out of it"))
        .hint(format!(
            "if it is text, quote the message: ccsend {} {}",
            quote(session),
            quote_exactly(&text.join(" ")).unwrap_or("'...'".into())
        ))
        .hint("if it is a flag, put it before or after the message")
}

/// Refuses `--attach *.log`, which would attach the first file and put the other names in the message.
fn refuse_second_file(matches: &ArgMatches, args: &SendArgs) -> Result<()> {
    let attached = places(matches, "attach");
    let is_stray = |(at, word): &(usize, &OsString)| attached.contains(&(at - 1)) && Path::new(word).is_file();
    let Some((_, file)) = places(matches, "words").into_iter().zip(&args.words).find(is_stray) else { return Ok(()) };
    let file = file.to_string_lossy();
    Err(Failure::usage(format!(
        "--attach takes one file, so {} would become part of the message",
        one_line(&file, 200)
    ))
    .hint(format!("give each file its own flag: --attach {}", quote_exactly(&file).unwrap_or("PATH".into())))
    .hint("if it is part of the message, put it before --attach"))
}

/// The last word of a message such as `"some text" word`. After quoted text with spaces, one more word is unlikely to
/// be part of the text.
fn afterthought(args: &SendArgs) -> Option<&str> {
    let [text, last] = &args.words[..] else { return None };
    if text.as_bytes().contains(&b' ') { last.to_str() } else { None }
}

fn refuse_trailing_dash(args: &SendArgs) -> Result<()> {
    if afterthought(args) != Some("-") {
        return Ok(());
    }
    Err(Failure::usage("- would become part of the message").hint("to send standard input too: --attach -"))
}

fn refuse_second_recipient(context: &Context, args: &SendArgs) -> Result<()> {
    let is_known = |word: &str| {
        let is_far = far_sessions::split(context, word).is_some() && !word.contains(char::is_whitespace);
        is_far || address::resolve(context, word, address::Purpose::Read).is_ok()
    };
    let is_held = |word: &str| word.starts_with('@') && is_known(word);
    let second =
        match (afterthought(args).filter(|last| is_held(last)), args.words.first().and_then(|word| word.to_str())) {
            (Some(last), _) => last,
            (None, Some(word)) => {
                let is_address = match &args.words[1..] {
                    // A lone `@word` is the message, unless a session holds that name.
                    [] => is_held(word),
                    // A bare id counts as a recipient only before quoted text, since unquoted text can start with an
                    // id.
                    [text] if text.as_bytes().contains(&b' ') => address::is_exact(context, word)?,
                    _ => word.starts_with('@') && address::is_exact(context, word)?,
                };
                if !is_address {
                    return Ok(());
                }
                word
            }
            (None, None) => return Ok(()),
        };
    let first = quote(args.session.as_deref().unwrap_or_default());
    Err(Failure::usage(format!("{second} would become part of the message"))
        .hint(format!("to send to both: ccsend {first} --also {second} '...'"))
        .hint("if it is part of the message, quote all of that, or put -- before it"))
}

/// In `ccsend --re MESSAGE "TEXT"`, clap parses TEXT as SESSION. Moves TEXT to the body, unless TEXT is an address.
fn take_lone_word_as_reply(context: &Context, args: &mut SendArgs) -> Result<()> {
    let is_lone = args.re.is_some() && args.words.is_empty() && args.file.is_none() && !args.notify_idle;
    if let Some(word) = args.session.as_deref()
        && is_lone
        && !address::is_exact(context, word)?
    {
        args.words.extend(args.session.take().map(Into::into));
    }
    Ok(())
}
