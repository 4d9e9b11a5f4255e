//! The git branch that a session is on, or was last on.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use crate::checkout::Checkout;
use crate::event::Millis;
use crate::reflog;
use crate::session::Session;

/// Finds sessions' branches, and reads each directory's checkout once.
#[derive(Default)]
pub struct Branches(Mutex<HashMap<PathBuf, Option<Arc<Head>>>>);

/// The branch that a checkout's `HEAD` is on, and its earlier branches.
struct Head {
    branch: Option<String>,
    /// The time of the first entry in `HEAD`'s reflog.
    known_since: Millis,
    /// The time of each branch switch, with the branch that was left.
    switches: Vec<(Millis, String)>,
}

impl Branches {
    /// The session's branch. `None` outside a repository, on a detached `HEAD`, and when neither the transcript nor git
    /// still shows the branch.
    pub fn of(&self, session: &Session) -> Option<String> {
        let recorded = session.recorded_branch.clone();
        let branch = if recorded.is_some() && session.agent.facts().records_each_branch {
            recorded
        } else {
            let time =
                if session.status.is_running() { Millis::MAX } else { session.last_active.unwrap_or(Millis::MAX) };
            let head = session.cwd.as_deref().and_then(|cwd| self.head(cwd));
            match head.filter(|head| head.known_since <= time) {
                Some(head) if recorded.is_none() || !head.switches.is_empty() => head.branch_at(time),
                _ => recorded,
            }
        };
        let is_commit = |name: &str| name.len() >= 40 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        branch.filter(|name| name != "HEAD" && !is_commit(name))
    }

    fn head(&self, directory: &Path) -> Option<Arc<Head>> {
        let mut heads = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        heads.entry(directory.to_owned()).or_insert_with(|| Head::read(directory).map(Arc::new)).clone()
    }
}

impl Head {
    fn read(directory: &Path) -> Option<Head> {
        // For a deleted worktree, a search upwards would find some other checkout.
        let own = directory.is_dir().then(|| Checkout::around(directory))??.own;
        let head = String::from_utf8(crate::machine::read_small(&own.join("HEAD")).ok()?).ok()?;
        let entries = reflog::read(&own.join("logs/HEAD"));
        let switch = |entry: &reflog::Entry| {
            let (left, _) = entry.action.strip_prefix("checkout: moving from ")?.split_once(' ')?;
            Some((entry.time, left.to_owned()))
        };
        // No branch's name starts with a dot. A repository in the reftable format has the placeholder `.invalid` here.
        let branch = head.trim().strip_prefix("ref: refs/heads/").filter(|name| !name.starts_with('.'));
        Some(Head {
            branch: branch.map(str::to_owned),
            known_since: entries.first().map_or(0, |first| first.time),
            switches: entries.iter().filter_map(switch).collect(),
        })
    }

    fn branch_at(&self, time: Millis) -> Option<String> {
        let next = self.switches.iter().find(|(at, _)| *at > time);
        next.map(|(_, left)| left.clone()).or_else(|| self.branch.clone())
    }
}
