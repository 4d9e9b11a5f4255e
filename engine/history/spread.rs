//! Summarises the states of a broadcast's messages, because a listing shows a broadcast as one row.

use std::fmt;

use mailbox_core::State;

/// How many of a broadcast's messages are in each state.
#[derive(Clone, Debug, Default)]
pub struct Spread(Vec<(State, usize)>);

impl Spread {
    pub fn add(&mut self, state: State) {
        match self.0.iter_mut().find(|(known, _)| *known == state) {
            Some((_, count)) => *count += 1,
            None => self.0.push((state, 1)),
        }
    }

    pub fn total(&self) -> usize {
        self.0.iter().map(|(_, count)| count).sum()
    }

    pub fn seen(&self) -> usize {
        self.0.iter().filter(|(state, _)| matches!(state, State::Seen | State::Answered)).map(|(_, count)| count).sum()
    }
}

/// For example, `8 seen, 2 queued`.
impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|(state, count)| format!("{count} {state}")).collect::<Vec<_>>().join(", "))
    }
}
