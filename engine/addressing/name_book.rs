//! Looks up the names that each session holds, so that output can show a session's names beside its id.

use std::cell::RefCell;
use std::collections::HashMap;

use mailbox_core::Mailbox;
use mailbox_core::internal::{Endpoint, Host, Name};

use crate::context::Context;
use crate::hosts::requests::RosterRow;
use crate::hosts::roster::last_roster;

/// The most names that are shown for one session, so that names cannot crowd an envelope or a line.
const MAX_SHOWN: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct NameBook {
    here: HashMap<Endpoint, Vec<Name>>,
    mailbox: Option<Mailbox>,
    /// Each host's last roster. A roster is read when one of the host's sessions is first shown.
    rosters: RefCell<HashMap<Host, Vec<RosterRow>>>,
}

impl NameBook {
    /// Reads the names in `mailbox`. The names are only for display, so an error in reading them is ignored.
    pub fn read(mailbox: &Mailbox) -> NameBook {
        let mut book = NameBook { mailbox: Some(mailbox.clone()), ..NameBook::default() };
        for (name, holder) in mailbox.names().unwrap_or_default() {
            let names = book.here.entry(holder).or_default();
            if names.len() < MAX_SHOWN {
                names.push(name);
            }
        }
        book
    }

    pub fn find(context: &Context) -> NameBook {
        context.mailbox().ok().flatten().as_ref().map(NameBook::read).unwrap_or_default()
    }

    pub fn of(&self, id: &Endpoint) -> Vec<Name> {
        let Some(((host, there), mailbox)) = id.far().zip(self.mailbox.as_ref()) else {
            return self.here.get(id).cloned().unwrap_or_default();
        };
        let mut rosters = self.rosters.borrow_mut();
        let rows = rosters.entry(host).or_insert_with_key(|host| last_roster(mailbox, host));
        rows.iter().find(|row| row.id == there).map(|row| row.names.clone()).unwrap_or_default()
    }

    /// A label such as `@api (1a2b3c4d)`, or only the short id if the session has no name.
    pub fn label(&self, id: &Endpoint) -> String {
        let names: Vec<String> = self.of(id).iter().map(|name| id.spell_name(name)).collect();
        match names.join(" ") {
            names if !names.is_empty() => format!("{names} ({})", id.short()),
            _ if id.located().1.is_person() => id.spell_name(&Name::person()),
            _ => id.short().into_owned(),
        }
    }
}
