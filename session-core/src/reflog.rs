//! git's record of how a ref has moved.

use std::path::Path;

use crate::event::Millis;
use crate::machine::read_small;

#[derive(Clone, Debug)]
pub struct Entry {
    /// The commit that the ref named before, and the one that it names after.
    pub old: String,
    pub new: String,
    /// It is in whole seconds.
    pub time: Millis,
    /// Such as `commit (amend): Fix the cart`.
    pub action: String,
}

/// The entries of the reflog at `path`, the oldest first. One that is missing or cannot be read has none.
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
