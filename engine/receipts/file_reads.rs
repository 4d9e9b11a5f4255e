//! Finding the messages whose spooled files a tool call prints. A call that only names a file, as `ls` does, does not
//! count.

use std::sync::Arc;

use mailbox_core::MessageId;
use mailbox_core::evidence::Sighting;

use crate::shell::syntax::{self, Input, Output, SimpleCommand};

/// Programs that print the text of their file arguments, or of their standard input.
const READERS: [&str; 12] = ["cat", "head", "tail", "sed", "awk", "nl", "less", "more", "bat", "grep", "rg", "tee"];
/// The programs in [`READERS`] whose first argument is a pattern or a script, and not a file.
const SCRIPTED: [&str; 4] = ["sed", "awk", "grep", "rg"];
/// Words that may come before a command without changing what the command prints.
const PREFIXES: [&str; 7] = ["command", "exec", "env", "then", "else", "do", "{"];

/// What a tool call that has no result yet is going to print.
#[derive(Debug, Default)]
pub struct FileRead {
    messages: Vec<(MessageId, Extent)>,
    /// Whether the call prints the answer to a question. The answer's message id is not known yet.
    pub prints_answer: bool,
    /// The lines that the call prints with `echo` or `printf`. These lines do not come from a message, so they prove
    /// nothing.
    echoes: Vec<String>,
}

/// How much of a file a command is sure to print.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Extent {
    All,
    /// The command selects lines, or may not run at all. A match on only part of an output line may then come from
    /// another file.
    Unknown,
}

impl FileRead {
    /// What a call of `tool` will print. `input` is a shell command, or the path that a file-reading tool was given.
    pub fn of(tool: &str, input: &str) -> Option<FileRead> {
        if !["msgs/", "--raw", "--ask", "--answer"].iter().any(|word| input.contains(word)) {
            return None;
        }
        if ["read", "read_file", "view"].contains(&tool.to_ascii_lowercase().as_str()) {
            let path = &input[..input.find(".md")? + ".md".len()];
            return Some(FileRead { messages: vec![(message_at(path)?, Extent::Unknown)], ..FileRead::default() });
        }
        let mut read = FileRead::default();
        read.add_script(input, Extent::All);
        Some(read)
    }

    fn add_script(&mut self, script: &str, mut extent: Extent) {
        let mut commands = syntax::scan(script).commands;
        for command in &mut commands {
            if let Input::File(path) = &command.input {
                command.words.push(path.clone());
            }
            let prefixes = command.words.iter().take_while(|word| PREFIXES.contains(&word.as_str())).count();
            command.words.drain(..prefixes);
        }
        commands.retain(|command| !["", "cd"].contains(&command.program()));
        for pipeline in commands.split_inclusive(|command| command.output != Output::Piped) {
            let [first, filters @ ..] = pipeline else { continue };
            let is_shown = pipeline.last().is_some_and(|last| last.output == Output::Shown);
            if is_shown && filters.iter().all(prints_text) {
                self.add_command(first, if filters.is_empty() { extent } else { Extent::Unknown });
            }
            // After any other program, the later commands may not run, since they may depend on that program's result.
            if !["cat", "echo", "printf", "ccmail"].contains(&first.program()) {
                extent = Extent::Unknown;
            }
        }
    }

    fn add_command(&mut self, command: &SimpleCommand, extent: Extent) {
        let arguments = &command.words[1..];
        match (command.program(), arguments) {
            ("sh" | "bash" | "zsh", [flags, script]) if flags.ends_with('c') => self.add_script(script, extent),
            ("echo", _) => self.add_echo(&arguments.join(" ")),
            ("printf", _) => {
                for argument in arguments {
                    self.add_echo(argument);
                }
            }
            ("ccmail", [show, rest @ ..]) if show == "show" && rest.iter().any(|word| word == "--raw") => {
                if let Some(id) = rest.iter().find_map(|word| word.parse().ok()) {
                    self.messages.push((id, extent));
                }
            }
            ("ccsend" | "ccmail", _) => {
                self.prints_answer |= arguments.iter().any(|word| word == "--ask" || word == "--answer");
            }
            (program, _) if prints_text(command) => {
                let extent = if program == "cat" { extent } else { Extent::Unknown };
                let files = arguments.iter().filter(|word| !word.starts_with('-'));
                let files = files.skip(SCRIPTED.contains(&program).into());
                self.messages.extend(files.filter_map(|file| Some((message_at(file)?, extent))));
            }
            _ => {}
        }
    }

    fn add_echo(&mut self, text: &str) {
        // Take `$?` to be 0, because a command that has printed a message's text exits with 0.
        let printed = text.replace("\\n", "\n").replace("$?", "0").replace("${?}", "0");
        self.echoes.extend(printed.lines().map(str::to_owned));
    }

    pub fn without_echoes(&self, output: &str) -> Arc<str> {
        let mut output = output.to_owned();
        for echo in &self.echoes {
            if let Some(at) = output.rfind(&format!("{echo}\n")).or(output.strip_suffix(echo).map(str::len)) {
                output.replace_range(at..at + echo.len(), "");
            }
        }
        output.into()
    }

    /// What the call's `output` shows of each message.
    pub fn sightings(&self, output: &str) -> impl Iterator<Item = (MessageId, Sighting)> {
        let output = if self.messages.is_empty() { Arc::default() } else { self.without_echoes(output) };
        self.messages.iter().map(move |(id, extent)| match extent {
            Extent::All => (id.clone(), Sighting::WholeFile(Arc::clone(&output))),
            Extent::Unknown => (id.clone(), Sighting::FileLines(Arc::clone(&output))),
        })
    }
}

/// Whether a command prints the text that it reads. `grep -c` and `grep -l`, for example, print only a count or a name.
fn prints_text(command: &SimpleCommand) -> bool {
    let summarises = |word: &String| word.starts_with('-') && word.contains(['q', 'c', 'l', 'L']);
    match command.program() {
        "grep" | "rg" => !command.words.iter().any(summarises),
        program => READERS.contains(&program),
    }
}

fn message_at(path: &str) -> Option<MessageId> {
    path.strip_suffix(".md")?.rsplit('/').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_call_that_prints_the_file_reads_it() {
        let count = |script: &str| {
            let script = script.replace('A', "/m/msgs/s/aaaaaa.md").replace('B', "'/m m/msgs/s/bbbbbb.md'");
            FileRead::of("Bash", &script).map_or(0, |read| read.messages.len())
        };
        for (script, expected) in [
            ("cat A", 1),
            ("cd /tmp && /bin/cat -n A 2>&1 | head -50", 1),
            ("cat < A", 1),
            ("cat A B", 2),
            ("sed -n 1,9p A; echo; cat B", 2),
            ("bash -lc \"cat A\"", 1),
            ("ccmail show --raw aaaaaa", 1),
            ("test -e A && echo done", 0),
            ("ls A", 0),
            ("grep -c . A", 0),
            ("grep A notes", 0),
            ("cat A >/dev/null && make", 0),
            ("cat A &> log", 0),
            ("cat A | wc -l", 0),
            ("text=$(cat A); make", 0),
            ("echo 'cat A'", 0),
            ("cat notes > A", 0),
        ] {
            assert_eq!(count(script), expected, "{script}");
        }
    }
}
