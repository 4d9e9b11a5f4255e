//! The documented API: a thin layer over the same code that ccmail's own commands use.

mod receiving;
mod sending;
mod state;

pub use receiving::{Incoming, Receiver};
pub use sending::{Accepted, Address, Outgoing};
pub use state::State;
