//! Who is running, who spoke, who is calling, and where.

mod callers;
mod doctor;
mod dropped;
mod places;
pub mod rollout;
mod speakers;
mod status;
