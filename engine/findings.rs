//! What `doctor` reports. Each part of the engine adds the findings of its own checks.

use crate::failure::{Failure, Hint, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Ok,
    Note,
    Fault,
}

#[derive(Debug)]
pub struct Finding {
    pub level: Level,
    pub what: String,
    pub fix: Option<Hint>,
}

#[derive(Default)]
pub struct Findings(pub(crate) Vec<Finding>);

impl Findings {
    pub fn ok(&mut self, what: String) {
        self.0.push(Finding { level: Level::Ok, what, fix: None });
    }

    pub fn note(&mut self, what: String, fix: impl ToString) {
        self.0.push(Finding { level: Level::Note, what, fix: Some(Hint::Text(fix.to_string())) });
    }

    pub fn fault(&mut self, what: String, fix: impl ToString) {
        self.0.push(Finding { level: Level::Fault, what, fix: Some(Hint::Text(fix.to_string())) });
    }

    /// Runs one check. If the check itself returns an error, the error is reported as a fault.
    pub(crate) fn check(&mut self, check: impl FnOnce(&mut Findings) -> Result<()>) {
        let Err(Failure { message, mut hints, .. }) = check(self) else { return };
        match hints.pop() {
            None | Some(Hint::RunDoctor) => self.fault(message, "make that path readable and writable"),
            fix => self.0.push(Finding { level: Level::Fault, what: message, fix }),
        }
    }
}
