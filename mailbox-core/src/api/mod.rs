//! The documented API, which is a thin layer over the steps that ccmail's own commands take.

mod receiving;
mod sending;
mod state;

pub use receiving::{Incoming, Receiver};
pub use sending::{Accepted, Address, Outgoing};
pub use state::State;
