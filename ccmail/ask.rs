//! Asking the person at the terminal.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use engine::failure::Result;
use mailbox_core::text::visible;

pub fn is_possible() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Asks a yes-or-no question. Any answer but "y" or "yes" counts as no.
pub fn confirm(question: &str) -> Result<bool> {
    write!(io::stderr(), "{} [y/N] ", visible(question))?;
    let mut answer = Vec::new();
    io::stdin().lock().take(1000).read_until(b'\n', &mut answer)?;
    Ok(matches!(&answer.trim_ascii().to_ascii_lowercase()[..], b"y" | b"yes"))
}
