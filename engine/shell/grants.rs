//! The commands that a session may run with no prompt. Each agent's set-up and hook work from this one table.

/// One command, and how much of it goes unasked.
#[derive(Debug)]
pub struct Grant {
    /// The program, with its subcommand.
    pub command: &'static str,
    /// A flag without which this row does not apply.
    pub marker: Option<&'static str>,
    /// The flags that it may have, apart from `--json`. One that takes a value ends in `=`.
    pub flags: &'static str,
    pub operands: Operands,
    /// Its arguments in the forms that are harmless as they stand, and so need no guard.
    pub fixed_forms: &'static [&'static str],
}

/// What a command's other words may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operands {
    None,
    Any,
    /// A recipient and a text. Its files are judged one by one.
    Letter,
    /// Messages that the session has sent or was sent.
    OwnMail,
    SentMail,
    /// Sessions of its own repository, since their whole last answer is printed.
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

/// The whole commands that an agent's own rules may allow, since no guard has to look at them.
pub fn fixed_commands() -> impl Iterator<Item = String> {
    let spell = |grant: &Grant, form: &str| format!("{} {form}", grant.command).trim_end().to_owned();
    GRANTS.iter().flat_map(move |grant| grant.fixed_forms.iter().map(move |form| spell(grant, form)))
}

/// Whether a rule of the user's is for one of these commands with a flag that goes beyond mail, and so means to allow that.
pub fn names_a_guarded_flag(rule: &str) -> bool {
    GRANTS.iter().any(|grant| rule.starts_with(grant.command))
        && ["--as", "--file", "--attach"].iter().any(|flag| rule.contains(flag))
}

/// A command's arguments, taken apart as its program will.
#[derive(Debug, Default)]
pub struct Arguments<'a> {
    /// Each flag, with its value or the empty one.
    pub flags: Vec<(&'a str, &'a str)>,
    pub operands: Vec<&'a str>,
    /// Whether it has a flag that the grant does not list.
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
    /// The row for a command that starts with its program, and that command's arguments.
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
            // To `ccsend`, an argument with a space in it is text, unless it is a flag with its value.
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
