//! Just enough of the shell's grammar to tell which programs a tool call runs, and on what.

/// One simple command.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct SimpleCommand {
    /// Its words, unquoted, without leading assignments. A file that is its input counts as one.
    pub words: Vec<String>,
    pub output: Output,
}

/// Where a command's standard output goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Output {
    #[default]
    Shown,
    /// To the next command.
    Piped,
    /// To a file, or into a substitution.
    Captured,
}

impl SimpleCommand {
    /// The name of what it runs, without its folder.
    pub fn program(&self) -> &str {
        self.words.first().and_then(|path| path.rsplit('/').next()).unwrap_or("")
    }
}

enum Operand {
    /// Where output goes, or a here-string.
    Target,
    Delimiter,
}

#[derive(Default)]
struct Splitter {
    commands: Vec<SimpleCommand>,
    current: SimpleCommand,
    word: Option<String>,
    /// What the next word is, if it is no argument.
    expects: Option<Operand>,
    /// The words that end the here-documents which start on the next line.
    delimiters: Vec<String>,
    /// For each open parenthesis, whether it began a substitution.
    parentheses: Vec<bool>,
}

impl Splitter {
    fn add(&mut self, character: char) {
        self.word.get_or_insert_default().push(character);
    }

    fn end_word(&mut self) {
        let Some(word) = self.word.take() else { return };
        let is_assignment = self.current.words.is_empty() && word.contains('=');
        match self.expects.take() {
            Some(Operand::Delimiter) => self.delimiters.push(word),
            None if !is_assignment && word != "$" => self.current.words.push(word),
            Some(Operand::Target) | None => {}
        }
    }

    fn end_command(&mut self, output: Output) {
        self.end_word();
        let mut command = std::mem::take(&mut self.current);
        if command.output == Output::Shown {
            let is_substituted = output == Output::Shown && self.parentheses.contains(&true);
            command.output = if is_substituted { Output::Captured } else { output };
        }
        if !command.words.is_empty() {
            self.commands.push(command);
        }
    }

    fn redirect(&mut self) {
        if self.word.take_if(|word| word == "2").is_none() {
            self.word.take_if(|word| word == "1");
            self.end_word();
            self.current.output = Output::Captured;
        }
        self.expects = Some(Operand::Target);
    }
}

/// The commands in `script`, without its comments and the text of its here-documents.
pub fn split(script: &str) -> Vec<SimpleCommand> {
    let (mut splitter, mut characters) = (Splitter::default(), script.chars().peekable());
    let mut quote = None;
    while let Some(character) = characters.next() {
        match (quote, character) {
            (Some('"'), '\\') if characters.peek().is_some_and(|next| !"$`\"\\\n".contains(*next)) => {
                splitter.add('\\')
            }
            (None | Some('"'), '\\') => {
                // A backslash before a line end joins the two lines.
                if let Some(escaped) = characters.next().filter(|&next| next != '\n') {
                    splitter.add(escaped);
                }
            }
            (None, '"' | '\'') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            (Some(_), _) => splitter.add(character),
            (None, '#') if splitter.word.is_none() => while characters.next_if(|&next| next != '\n').is_some() {},
            (None, '\n') => {
                splitter.end_command(Output::Shown);
                for delimiter in splitter.delimiters.drain(..) {
                    while characters.peek().is_some() {
                        let line: String = characters.by_ref().take_while(|&next| next != '\n').collect();
                        if line.trim_start_matches('\t') == delimiter {
                            break;
                        }
                    }
                }
            }
            (None, '<') => {
                splitter.end_word();
                if characters.next_if_eq(&'<').is_some() {
                    let is_string = characters.next_if(|&next| next == '<' || next == '-') == Some('<');
                    splitter.expects = Some(if is_string { Operand::Target } else { Operand::Delimiter });
                }
            }
            (None, '>') => {
                characters.next_if(|&next| next == '>' || next == '&');
                splitter.redirect();
            }
            (None, '&') if characters.peek() == Some(&'>') => splitter.end_word(),
            (None, '|') if characters.next_if_eq(&'|').is_none() => splitter.end_command(Output::Piped),
            (None, '(') => {
                let is_substitution = splitter.word.as_ref().is_some_and(|word| word.ends_with('$'));
                splitter.end_command(Output::Shown);
                splitter.parentheses.push(is_substitution);
            }
            (None, ')') => {
                splitter.end_command(Output::Shown);
                splitter.parentheses.pop();
            }
            (None, ';' | '&' | '|') => splitter.end_command(Output::Shown),
            (None, _) if character.is_whitespace() => splitter.end_word(),
            (None, _) => splitter.add(character),
        }
    }
    splitter.end_command(Output::Shown);
    splitter.commands
}
