//! Session ids that differ only by case. On a file system that ignores case, such ids would share files, so the first
//! id keeps the files and any other spelling is refused.

use crate::error::optional;
use crate::{Endpoint, Error, Result, SessionMailbox};

impl SessionMailbox {
    /// Fails if the file system ignores case and another session's id differs from this session's id only by case.
    pub fn check_spelling(&self) -> Result<()> {
        match self.spelling_on_disk()? {
            Some(known) if known != self.session => {
                Err(Error::CaseClash { session: self.session.to_session_id(), known: known.to_session_id() })
            }
            _ => Ok(()),
        }
    }

    /// As [`SessionMailbox::check_spelling`], and creates the spool folder.
    /// If two spellings race, the spelling in the folder's name wins.
    pub(crate) fn reserve_spelling(&self) -> Result<()> {
        if self.spool()?.is_none() {
            self.check_spelling()?;
            self.in_spool(|_| Ok(()))?;
        }
        self.check_spelling()
    }

    /// The session's id as the existing files spell it. `None` if there are no files, or the file system respects case.
    fn spelling_on_disk(&self) -> Result<Option<Endpoint>> {
        // A listing takes time in proportion to the number of sessions, so first test whether the file system ignores
        // case. The inbox is tested as well as `msgs`, because a mailbox that only scripts have written has nothing but
        // inboxes.
        let root = self.root();
        if !root.is_one_file("MSGS", "msgs") && !root.is_one_file(&self.name("INBOX"), &self.name("inbox")) {
            return Ok(None);
        }
        let find_in = |names: Vec<String>| {
            let mut ids = names.iter().filter_map(|name| name.split('.').next());
            ids.find(|id| id.eq_ignore_ascii_case(self.session.as_str()))?.parse().ok()
        };
        let spools = optional(root.child("msgs"))?.map(|msgs| msgs.list("")).transpose()?.unwrap_or_default();
        match find_in(spools) {
            Some(known) => Ok(Some(known)),
            None => Ok(find_in(root.list_where(|name| name.contains('.'))?)),
        }
    }
}
