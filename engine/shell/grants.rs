//! The table of commands that a session may run with no prompt. Every agent's set-up and hook use this one table.

/// One row of the table: a command, and which of its forms run with no prompt.
#[derive(Debug)]
pub struct Grant {
    /// The program, with its subcommand.
    pub command: &'static str,
    /// A flag that the command must have for this row to apply.
    pub marker: Option<&'static str>,
    /// The flags that the command may have, apart from `--json`. A flag that takes a value ends in `=`.
    pub flags: &'static str,
    pub operands: Operands,
    /// The exact argument lists that are always harmless, and so need no check by the guard.
    pub fixed_forms: &'static [&'static str],
}

/// What a command's operands, the arguments that are not flags, may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operands {
    None,
    Any,
    /// A recipient and a text. The guard checks each file that is sent.
    Letter,
    /// The ids of messages that the calling session has sent or received.
    OwnMail,
    SentMail,
    /// Only sessions in the caller's own repository, because the command prints their whole last answer.
    SessionsHere,
}

const fn grant(command: &'static str, flags: &'static str, operands: Operands) -> Grant {
    Grant { command, marker: None, flags, operands, fixed_forms: &[] }
}

const SENDING: &str = "--file= --attach= --no-wake --from= --force --also= --re= --ttl= --key= --wait --ask \
                       --notify-idle --timeout= --list --hosts --self --ping --arm";
const READING: &str = "--here --since= --doing --agent= --last= --from= --tools --grep= --fixed --width= --new \
                       --follow --subagent --all --context= --after= --commit= --pr= --file= --overlap";

pub const GRANTS: [Grant; 12] = [
    Grant { fixed_forms: &["--list", "--self", "--ping"], ..grant("ccsend", SENDING, Operands::Letter) },
    Grant { fixed_forms: &["", "--once"], ..grant("ccarm", "--once --timeout=", Operands::None) },
    Grant { fixed_forms: &[""], ..grant("ccmail inbox", "--after=", Operands::None) },
    grant("ccmail show", "--part= --raw --attachment=", Operands::OwnMail),
    grant("ccmail status", "--wait --answer --timeout=", Operands::OwnMail),
    grant("ccmail cancel", "--all --force", Operands::SentMail),
    grant("ccmail name", "--release", Operands::Any),
    grant("ccmail wait", "--any --timeout=", Operands::SessionsHere),
    grant("ccmail watch", "--stop", Operands::Any),
    Grant { fixed_forms: &[""], ..grant("ccmail whoami", "", Operands::None) },
    Grant { marker: Some("--here"), fixed_forms: &["--here"], ..grant("ccread", READING, Operands::Any) },
    Grant {
        marker: Some("--overlap"),
        fixed_forms: &["--overlap"],
        ..grant("ccread", "--overlap --since=", Operands::None)
    },
];

/// The exact command lines that an agent's own rules may allow, since the guard need not check them.
pub fn fixed_commands() -> impl Iterator<Item = String> {
    let spell = |grant: &Grant, form: &str| format!("{} {form}", grant.command).trim_end().to_owned();
    GRANTS.iter().flat_map(move |grant| grant.fixed_forms.iter().map(move |form| spell(grant, form)))
}

/// Whether the user's `rule` names a command of the table together with `--as`, `--file` or `--attach`. Such a rule
/// shows that the user means to allow that flag.
pub fn names_a_guarded_flag(rule: &str) -> bool {
    GRANTS.iter().any(|grant| rule.starts_with(grant.command))
        && ["--as", "--file", "--attach"].iter().any(|flag| rule.contains(flag))
}

/// A command's arguments, parsed as the program itself will parse them.
#[derive(Debug, Default)]
pub struct Arguments<'a> {
    /// Each flag, with its value, or an empty string if the flag has no value.
    pub flags: Vec<(&'a str, &'a str)>,
    pub operands: Vec<&'a str>,
    /// Whether the command has a flag that the grant does not list.
    pub has_other_flag: bool,
}

impl<'a> Arguments<'a> {
    pub fn values(&self, flag: &'static str) -> impl Iterator<Item = &'a str> {
        self.flags.iter().filter(move |(name, _)| *name == flag).map(|(_, value)| *value)
    }

    pub fn has(&self, flag: &'static str) -> bool {
        self.values(flag).next().is_some()
    }
}

impl Grant {
    /// The table's row for the command `words`, and the command's parsed arguments. `words[0]` must be the program.
    pub fn of(words: &[String]) -> Option<(&'static Grant, Arguments<'_>)> {
        let program = words.first()?.rsplit('/').next()?;
        GRANTS.iter().find_map(|grant| {
            let rest = match grant.command.split_once(' ') {
                None if grant.command == program => &words[1..],
                Some((name, subcommand)) if name == program && words.get(1)? == subcommand => &words[2..],
                _ => return None,
            };
            let arguments = grant.parse(rest);
            grant.marker.is_none_or(|marker| arguments.has(marker)).then_some((grant, arguments))
        })
    }

    fn parse<'a>(&self, words: &'a [String]) -> Arguments<'a> {
        let (mut arguments, mut words) = (Arguments::default(), words.iter().map(String::as_str));
        while let Some(word) = words.next() {
            let (name, value) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
            let listed =
                self.flags.split_whitespace().chain(["--json"]).find(|flag| flag.trim_end_matches('=') == name);
            let takes_value = name == "--as" || listed.is_some_and(|flag| flag.ends_with('='));
            // `ccsend` treats an argument that has a space as text, unless the argument is a flag with its value.
            let is_text = word.contains(|character: char| character.is_ascii_whitespace()) && !takes_value;
            if word == "--" {
                arguments.operands.extend(words.by_ref());
            } else if word == "-" || !word.starts_with('-') || (is_text && self.operands == Operands::Letter) {
                arguments.operands.push(word);
            } else {
                let value = if takes_value { value.or_else(|| words.next()) } else { None };
                arguments.flags.push((name, value.unwrap_or("")));
                arguments.has_other_flag |= listed.is_none();
            }
        }
        arguments
    }
}
