//! Ids that differ only by case. Where the file system ignores case they would share files, so the first one keeps them.

use crate::error::optional;
use crate::{Endpoint, Error, Result, SessionMailbox};

impl SessionMailbox {
    /// Fails if this id would lead to the files of another.
    pub fn check_spelling(&self) -> Result<()> {
        match self.spelling_on_disk()? {
            Some(known) if known != self.session => {
                Err(Error::CaseClash { session: self.session.to_session_id(), known: known.to_session_id() })
            }
            _ => Ok(()),
        }
    }

    /// As [`SessionMailbox::check_spelling`], and makes the spool folder, whose name settles a race of two spellings.
    pub(crate) fn reserve_spelling(&self) -> Result<()> {
        if self.spool()?.is_none() {
            self.check_spelling()?;
            self.in_spool(|_| Ok(()))?;
        }
        self.check_spelling()
    }

    /// How this session's files spell its id, if it has any and the file system ignores case.
    fn spelling_on_disk(&self) -> Result<Option<Endpoint>> {
        // Listing takes as long as there are sessions, so two look-ups first rule out the usual file system. A mailbox
        // that only scripts have written has inboxes and nothing else.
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
