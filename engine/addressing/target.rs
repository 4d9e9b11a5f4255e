//! A session that a command has found, with the name or the group that led to it.

use mailbox_core::SessionId;
use mailbox_core::internal::{Endpoint, Group, LINK_PREFIX, Name};
use mailbox_core::text::one_line;

use crate::addressing::name_book::NameBook;
use crate::failure::{Failure, Result};
use crate::hosts::requests::Found;

#[derive(Clone, Debug)]
pub struct Target {
    pub id: Endpoint,
    /// The name that it was reached by.
    pub name: Option<Name>,
    /// Its title, where finding it turned that up.
    pub title: Option<String>,
    /// The group as a member of which it was reached.
    pub group: Option<Group>,
    /// What its host has said of it, if that is another.
    pub far: Option<Box<Found>>,
}

impl Target {
    pub fn of(id: Endpoint) -> Target {
        Target { id, name: None, title: None, group: None, far: None }
    }

    pub fn named(id: Endpoint, name: Name) -> Target {
        Target { name: Some(name), ..Target::of(id) }
    }

    /// How to show it: with its names, or else with its title.
    pub fn label(&self, names: &NameBook) -> String {
        if self.name.is_some() || names.of(&self.id).is_empty() { self.to_string() } else { names.label(&self.id) }
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.name, &self.title) {
            (Some(name), _) => write!(f, "{} ({})", self.id.spell_name(name), self.id.short()),
            (None, Some(title)) => write!(f, "{} ({})", one_line(title, 60), self.id.short()),
            (None, None) => f.write_str(&NameBook::default().label(&self.id)),
        }
    }
}

/// A name as it is stored: without its `@`, and in lower case.
pub fn parse_name(text: &str) -> Result<Name> {
    let name = text.strip_prefix('@').unwrap_or(text).to_ascii_lowercase();
    if Group::named(&name).is_some() {
        return Err(Failure::no(format!(
            "@{name} is reserved: it stands for several sessions, which this command does not take"
        )));
    }
    refuse_link_id(&name)?;
    Name::typed(&name).map_err(|_| {
        Failure::no(format!("{:?} is not a valid name", one_line(text, 60)))
            .hint("use 1 to 128 of a-z 0-9 _ -, starting with a letter or digit")
    })
}

pub fn refuse_link_id(text: &str) -> Result<()> {
    if text.starts_with(LINK_PREFIX) && text.parse::<SessionId>().is_ok() {
        return Err(Failure::no(format!("{text} is reserved for the mail of a link")));
    }
    Ok(())
}
