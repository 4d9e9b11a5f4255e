//! Mail keeps moving: around commands, broadcasts, `/clear` and pruning, and never in silence.

mod broadcasts;
#[cfg(target_os = "linux")]
mod cost;
pub mod following;
mod keys;
mod printing;
mod silence;
mod stories;
