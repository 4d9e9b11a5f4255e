//! The engine's warnings and progress, on standard error.

use std::io::{IsTerminal, Write};

use engine::failure::Hint;
use engine::observer::{Observer, Warning};
use engine::showing::viewer::withheld;
use engine::wording::count;

use crate::exit::report_failure;
use crate::hints::hint_text;
use crate::outcomes::warn_of_repeat;
use crate::output::warn;

#[derive(Debug)]
pub struct Terminal {
    pub program: &'static str,
}

impl Observer for Terminal {
    fn warn(&self, warning: Warning) {
        match warning {
            Warning::Note(text) => warn(format!("note: {text}")),
            Warning::Problem(text) => warn(format!("warning: {text}")),
            Warning::Recovered(failure) => report_failure(self.program, &failure),
            Warning::Repeat(id) => warn_of_repeat(&id),
            Warning::Withheld(messages) => report_failure("note", &withheld(&count(messages, "message"))),
        }
    }

    fn word(&self, hint: &Hint) -> String {
        hint_text(hint)
    }

    fn show_progress(&self, done: u64, total: u64) {
        rewrite_line(&format!("reading transcripts: {} of {} MB", done >> 20, total >> 20));
    }

    fn end_progress(&self) {
        rewrite_line("\x1b[K");
    }
}

fn rewrite_line(text: &str) {
    if std::io::stderr().is_terminal() {
        let _ = write!(std::io::stderr(), "\r{text}");
    }
}
