//! No session gains a power that its user withheld. `links/sandboxes.rs` has the same for other hosts.

mod calls;
#[cfg(target_os = "linux")]
mod driving;
mod person;
#[cfg(target_os = "linux")]
mod resuming;
