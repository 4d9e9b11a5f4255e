//! Parses just enough shell grammar to tell which programs a tool call runs, and with what arguments and input.

use std::iter::Peekable;
use std::str::Chars;

#[derive(Debug)]
pub struct Script {
    /// The script's commands. Comments and the text of here-documents do not count as commands.
    pub commands: Vec<SimpleCommand>,
    /// Whether the script has only literal commands, pipes and sequences, which every shell reads alike.
    ///
    /// Only a literal script can run with no prompt, so anything that is not known to be harmless makes this false.
    pub is_literal: bool,
}

/// One simple command.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct SimpleCommand {
    /// The command's words, unquoted, without leading assignments.
    pub words: Vec<String>,
    pub input: Input,
    /// The text of the command's here-document or here-string.
    pub text: String,
    pub output: Output,
    pub slip: Option<Slip>,
    /// Whether the shell substitutes a variable's value or a command's output into `words` or `text`.
    pub is_expanded: bool,
    /// Which pair of outermost parentheses the command is in, counted from 1.
    pub subshell: Option<usize>,
}

/// Where a command's standard input comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Input {
    #[default]
    Inherited,
    /// A pipe from the previous command.
    Piped,
    /// A here-document or a here-string.
    Text,
    File(String),
}

/// Where a command's standard output goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Output {
    #[default]
    Shown,
    /// A pipe to the next command.
    Piped,
    /// A file, or a command substitution.
    Captured,
}

/// A quoting mistake: text that was meant literally, and that the shell is going to change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Slip {
    Backtick,
    /// `$NAME` inside a sentence, where the script does not set `NAME`.
    Variable(String),
    /// An apostrophe that ends the single quotes around it.
    Apostrophe,
}

impl SimpleCommand {
    /// The name of the program that the command runs, without its folder.
    pub fn program(&self) -> &str {
        self.words.first().and_then(|path| path.rsplit('/').next()).unwrap_or("")
    }

    /// The command's words from the real program on, skipping keywords such as `then` and wrappers such as `timeout 5`.
    pub fn unwrapped(&self) -> &[String] {
        const WRAPPERS: &str =
            "! { if then elif else while until do time command exec env timeout nice nohup stdbuf sudo xargs";
        let is_wrapper = |word: &str| WRAPPERS.split(' ').any(|wrapper| wrapper == word);
        let is_its_argument =
            |word: &str| word.starts_with(|first: char| first == '-' || first.is_ascii_digit()) || word.contains('=');
        if !self.words.first().is_some_and(|word| is_wrapper(word)) {
            return &self.words;
        }
        &self.words[self.words.iter().take_while(|word| is_wrapper(word) || is_its_argument(word)).count()..]
    }
}

/// What the next word is, when it belongs to a redirection and is not an argument.
enum Operand {
    /// The target of an output redirection.
    Target,
    HereString,
    InputFile,
    Delimiter,
}

#[derive(Default)]
struct Word {
    text: String,
    is_quoted: bool,
    /// The first `$NAME` in the word that the script does not set.
    variable: Option<String>,
}

/// A here-document that starts on the next line.
struct Document {
    delimiter: String,
    is_quoted: bool,
    /// The index in `commands` of the command that reads the here-document.
    command: usize,
}

struct Scanner<'a> {
    source: &'a str,
    rest: Peekable<Chars<'a>>,
    commands: Vec<SimpleCommand>,
    current: SimpleCommand,
    word: Option<Word>,
    expects: Option<Operand>,
    documents: Vec<Document>,
    /// For each open parenthesis, whether it began a command substitution.
    parentheses: Vec<bool>,
    subshells: usize,
    is_literal: bool,
    /// Whether the script has `$(…)` inside double quotes. Quoting starts afresh there, which the scanner does not
    /// follow, so no quoting mistake can be reported with certainty.
    has_nested_quotes: bool,
}

pub fn scan(source: &str) -> Script {
    let mut scanner = Scanner {
        source,
        rest: source.chars().peekable(),
        commands: Vec::new(),
        current: SimpleCommand::default(),
        word: None,
        expects: None,
        documents: Vec::new(),
        parentheses: Vec::new(),
        subshells: 0,
        is_literal: true,
        has_nested_quotes: false,
    };
    while let Some(character) = scanner.rest.next() {
        scanner.take(character);
    }
    scanner.end_command(Output::Shown);
    let Scanner { mut commands, is_literal, has_nested_quotes, documents, .. } = scanner;
    if has_nested_quotes {
        for command in &mut commands {
            command.slip = None;
        }
    }
    Script { commands, is_literal: is_literal && documents.is_empty() }
}

/// The commands that a tool call runs, including those in the script of `sh -c`, `bash -c` or `zsh -c`.
pub fn commands_run_by(source: &str) -> Vec<SimpleCommand> {
    let is_shell = |word: &str| ["sh", "bash", "zsh"].contains(&word.rsplit('/').next().unwrap_or(word));
    let takes_script = |flag: &str| flag.starts_with('-') && !flag.starts_with("--") && flag.ends_with('c');
    let expand = |command: SimpleCommand| match command.unwrapped() {
        [shell, flag, script] if is_shell(shell) && takes_script(flag) => scan(script).commands,
        _ => vec![command],
    };
    // Some tools take a list of words, which the transcript parser joins with spaces. The script after `-c` then has no
    // quotes around it.
    let source = match source.splitn(3, ' ').collect::<Vec<_>>()[..] {
        [shell, flag, script] if is_shell(shell) && takes_script(flag) && !script.starts_with(['\'', '"']) => script,
        _ => source,
    };
    scan(source).commands.into_iter().flat_map(expand).collect()
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// The variable name at the start of `text`, which is what follows a `$`.
fn leading_name(text: impl Iterator<Item = char>) -> String {
    text.take_while(|&character| is_name_character(character)).collect()
}

impl Scanner<'_> {
    /// Scans one character that is outside quotes.
    fn take(&mut self, character: char) {
        match character {
            '\'' => self.single_quotes(),
            '"' => self.double_quotes(),
            '\\' => match self.rest.next() {
                // A backslash before a line end joins the two lines.
                Some('\n') => {}
                Some(escaped) => {
                    self.add(escaped);
                    self.word().is_quoted = true;
                }
                None => self.is_literal = false,
            },
            '#' if self.word.is_none() => {
                self.is_literal = false;
                while self.rest.next_if(|&next| next != '\n').is_some() {}
            }
            '\n' => {
                self.end_command(Output::Shown);
                for document in std::mem::take(&mut self.documents) {
                    self.skip_document(&document);
                }
            }
            '<' => self.redirect_input(),
            '>' => self.redirect_output(),
            '&' if self.rest.peek() == Some(&'>') => self.end_word(),
            '|' if self.rest.next_if_eq(&'|').is_none() => self.end_command(Output::Piped),
            '&' => {
                self.is_literal &= self.rest.next_if_eq(&'&').is_some();
                self.end_command(Output::Shown);
            }
            ';' | '|' => self.end_command(Output::Shown),
            '(' => {
                let is_substitution = self.word.as_ref().is_some_and(|word| word.text.ends_with('$'));
                self.end_command(Output::Shown);
                self.subshells += usize::from(self.parentheses.is_empty());
                self.parentheses.push(is_substitution);
                self.is_literal = false;
            }
            ')' => {
                self.end_command(Output::Shown);
                self.parentheses.pop();
                self.is_literal = false;
            }
            ' ' | '\t' => self.end_word(),
            '$' | '`' => self.expansion(character),
            _ => {
                // zsh expands a word that starts with `=`.
                let is_plain = character.is_alphanumeric() || "@_-./:,+%".contains(character);
                self.is_literal &= is_plain || (character == '=' && self.word.is_some());
                self.add(character);
            }
        }
    }

    fn word(&mut self) -> &mut Word {
        self.word.get_or_insert_default()
    }

    fn add(&mut self, character: char) {
        self.word().text.push(character);
    }

    fn single_quotes(&mut self) {
        let (mut text, before) = (String::new(), self.word().text.chars().next_back());
        while let Some(character) = self.rest.next_if(|&next| next != '\'') {
            text.push(character);
        }
        self.is_literal &= self.rest.next().is_some();
        // Detect an apostrophe that was taken for a quote. Intended quotes around a sentence touch no letter outside
        // them, unlike in `'it's late'`. The SQL-style `'it''s'` is the same mistake.
        let is_letter = |character: Option<char>| character.is_some_and(char::is_alphanumeric);
        let mut after = self.rest.clone();
        let next = after.next();
        let is_in_word =
            is_letter(text.chars().next_back()) && (is_letter(next) || (next == Some('\'') && is_letter(after.next())));
        if is_in_word || (text.contains(' ') && (is_letter(before) || is_letter(next))) {
            self.current.slip.get_or_insert(Slip::Apostrophe);
        }
        self.word().is_quoted = true;
        self.word().text.push_str(&text);
    }

    fn double_quotes(&mut self) {
        self.word().is_quoted = true;
        while let Some(character) = self.rest.next_if(|&next| next != '"') {
            let ends_word = self.rest.peek().is_some_and(|next| matches!(next, ' ' | '\n' | '"'));
            match character {
                '\\' => match self.rest.next_if(|&next| "$`\"\\\n".contains(next)) {
                    Some('\n') => {}
                    escaped => self.add(escaped.unwrap_or('\\')),
                },
                '$' | '!' if ends_word => self.add(character),
                '$' | '`' => {
                    self.has_nested_quotes |= character == '$' && self.rest.peek() == Some(&'(');
                    self.expansion(character);
                }
                _ => {
                    // An interactive shell expands `!word` from its history.
                    self.is_literal &= character != '!';
                    self.add(character);
                }
            }
        }
        self.is_literal &= self.rest.next().is_some();
    }

    fn expansion(&mut self, character: char) {
        self.current.is_expanded = true;
        self.is_literal = false;
        self.add(character);
        let name = leading_name(self.rest.clone());
        if character == '`' {
            self.current.slip.get_or_insert(Slip::Backtick);
        } else if self.word().variable.is_none() && self.is_unset(&name) {
            self.word().variable = Some(name);
        }
    }

    /// Whether `name` is not empty, and the script never sets that variable by an assignment, `for` or `read`.
    fn is_unset(&self, name: &str) -> bool {
        let settings = [format!("{name}="), format!("for {name} "), format!("read {name}"), format!("read -r {name}")];
        !name.is_empty() && !settings.iter().any(|setting| self.source.contains(setting))
    }

    fn end_word(&mut self) {
        let Some(Word { text, is_quoted, variable }) = self.word.take() else { return };
        if let Some(name) = variable
            && text.contains(' ')
        {
            self.current.slip.get_or_insert(Slip::Variable(name));
        }
        let is_assignment = self.current.words.is_empty() && text.contains('=');
        match self.expects.take() {
            Some(Operand::Delimiter) => {
                self.is_literal &= is_quoted && !text.is_empty() && text.chars().all(is_name_character);
                self.documents.push(Document { delimiter: text, is_quoted, command: self.commands.len() });
            }
            Some(Operand::InputFile) => self.current.input = Input::File(text),
            Some(Operand::Target) => {}
            Some(Operand::HereString) => self.current.text = text,
            None if is_assignment => self.is_literal = false,
            // A bare `$` is left over from `$(`, and is not an argument.
            None if text == "$" && !is_quoted => {}
            None => self.current.words.push(text),
        }
    }

    fn end_command(&mut self, output: Output) {
        self.end_word();
        self.is_literal &= self.expects.take().is_none();
        let mut command = std::mem::take(&mut self.current);
        command.subshell = (!self.parentheses.is_empty()).then_some(self.subshells);
        if command.output == Output::Shown {
            let is_substituted = output == Output::Shown && self.parentheses.contains(&true);
            command.output = if is_substituted { Output::Captured } else { output };
        }
        if command.words.is_empty() {
            // For a redirection with no command, zsh runs a default command.
            self.is_literal &= command.input == Input::Inherited;
            return;
        }
        // Given both a pipe and an input redirection, zsh reads one after the other, so such a script is not literal.
        if self.commands.last().is_some_and(|last| last.output == Output::Piped) {
            self.is_literal &= command.input == Input::Inherited;
            if command.input == Input::Inherited {
                command.input = Input::Piped;
            }
        }
        self.commands.push(command);
    }

    fn redirect_input(&mut self) {
        // Digits directly before `<`, as in `3<file`, are a file descriptor's number.
        let is_numbered = self.word.as_ref().is_some_and(|word| word.text.bytes().all(|byte| byte.is_ascii_digit()));
        self.end_word();
        self.is_literal &= !is_numbered && self.expects.is_none() && self.current.input == Input::Inherited;
        if self.rest.next_if_eq(&'<').is_none() {
            self.expects = Some(Operand::InputFile);
            return;
        }
        let third = self.rest.next_if(|&next| next == '<' || next == '-');
        self.is_literal &= third != Some('-');
        self.current.input = Input::Text;
        self.expects = Some(if third == Some('<') { Operand::HereString } else { Operand::Delimiter });
    }

    fn redirect_output(&mut self) {
        let is_of_errors = self.word.take_if(|word| word.text == "2" && !word.is_quoted).is_some();
        let target: String = self.rest.clone().take_while(|&next| !" \t\n;|".contains(next)).collect();
        self.is_literal &= is_of_errors && self.expects.is_none() && ["&1", "/dev/null"].contains(&target.as_str());
        self.rest.next_if(|&next| next == '>' || next == '&');
        if !is_of_errors {
            self.word.take_if(|word| word.text == "1");
            self.end_word();
            self.current.output = Output::Captured;
        }
        self.expects = Some(Operand::Target);
    }

    fn skip_document(&mut self, document: &Document) {
        let (mut slip, mut text) = (None, String::new());
        loop {
            if self.rest.peek().is_none() {
                self.is_literal = false;
                break;
            }
            let line: String = self.rest.by_ref().take_while(|&next| next != '\n').collect();
            // If a client wraps the command in parentheses, the shell could end the here-document at a line that only
            // starts with the delimiter, such as `EOF)`.
            self.is_literal &= line == document.delimiter || !line.trim_start().starts_with(&document.delimiter);
            if line.trim_start_matches('\t') == document.delimiter {
                break;
            }
            if !document.is_quoted && slip.is_none() {
                slip = self.slip_in(&line);
            }
            text.extend([&line, "\n"]);
        }
        if let Some(command) = self.commands.get_mut(document.command) {
            command.slip = command.slip.take().or(slip);
            command.is_expanded |= !document.is_quoted && text.contains(['$', '`']);
            command.text = text;
        }
    }

    /// The quoting mistake, if any, in one line of an unquoted here-document.
    fn slip_in(&self, line: &str) -> Option<Slip> {
        let unescaped = line.replace("\\\\", "").replace("\\`", "").replace("\\$", "");
        if unescaped.contains('`') {
            return Some(Slip::Backtick);
        }
        let mut names = unescaped.split('$').skip(1).map(|rest| leading_name(rest.chars()));
        names.find(|name| self.is_unset(name)).map(Slip::Variable)
    }
}
