//! Reads a reflog, which is git's record of how a ref has moved.

use std::path::Path;

use crate::event::Millis;
use crate::machine::read_small;

#[derive(Clone, Debug)]
pub struct Entry {
    /// The commit that the ref named before the move. `new` is the commit that the ref named afterwards.
    pub old: String,
    pub new: String,
    /// When the ref moved. git records only whole seconds.
    pub time: Millis,
    /// The entry's message, such as `commit (amend): Fix the cart`.
    pub action: String,
}

/// The entries of the reflog at `path`, the oldest first. A missing or unreadable reflog has no entries.
pub fn read(path: &Path) -> Vec<Entry> {
    let bytes = read_small(path).unwrap_or_default();
    let entry = |line: gix_ref::file::log::LineRef<'_>| Entry {
        old: line.previous_oid.to_string(),
        new: line.new_oid.to_string(),
        time: line.signature.seconds().unsigned_abs().saturating_mul(1000),
        action: line.message.to_string(),
    };
    gix_ref::file::log::iter::forward(&bytes).flatten().map(entry).collect()
}
