//! The tree that a pi session's entries form. The model is given the branch that ends in the last entry.

use std::collections::{HashMap, HashSet};
use std::io;

use session_core::json::Object;
use session_core::{Cursor, Source};

/// An entry's place in the tree.
pub(super) struct Link {
    pub id: u64,
    pub parent: Option<u64>,
}

impl Link {
    /// The place of `entry` in the tree. `None` for the header, and for every entry in version 1 of the format.
    pub fn of(entry: &Object<'_>) -> Option<Link> {
        let id = entry.get("id").id_hash()?;
        if entry.word("type") == "session" {
            return None;
        }
        Some(Link { id, parent: entry.get("parentId").id_hash() })
    }
}

/// The entries from the root to the last one that starts before `end`.
pub(super) fn current_branch(source: &Source, end: u64) -> io::Result<HashSet<u64>> {
    let (mut parents, mut last) = (HashMap::new(), None);
    source.records(&mut Cursor::default(), end, &mut |entry| {
        let Some(Link { id, parent }) = Link::of(entry) else { return };
        // A missing parent was on a damaged line. Link to the previous entry instead, to keep the earlier history.
        let is_missing = parent.is_some_and(|parent| !parents.contains_key(&parent));
        parents.insert(id, if is_missing { last } else { parent });
        last = Some(id);
    })?;
    let mut branch = HashSet::new();
    while let Some(id) = last.filter(|id| !branch.contains(id)) {
        branch.insert(id);
        last = parents.get(&id).copied().flatten();
    }
    Ok(branch)
}
