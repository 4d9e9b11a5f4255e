//! A session that a command has resolved, with the name or the group through which the session was found.

use mailbox_core::SessionId;
use mailbox_core::internal::{Endpoint, Group, LINK_PREFIX, Name};
use mailbox_core::text::one_line;

use crate::addressing::name_book::NameBook;
use crate::failure::{Failure, Result};
use crate::hosts::requests::Found;

#[derive(Clone, Debug)]
pub struct Target {
    pub id: Endpoint,
    /// The name through which the session was found.
    pub name: Option<Name>,
    /// The session's title, if resolving the session happened to read it.
    pub title: Option<String>,
    /// The group through which the session was found.
    pub group: Option<Group>,
    /// For a session on another host, what that host said about the session.
    pub far: Option<Box<Found>>,
}

impl Target {
    pub fn of(id: Endpoint) -> Target {
        Target { id, name: None, title: None, group: None, far: None }
    }

    pub fn named(id: Endpoint, name: Name) -> Target {
        Target { name: Some(name), ..Target::of(id) }
    }

    /// The label to print for the session: with its names if it has any, or else with its title.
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

/// Parses a name into its stored form: without the `@`, and in lower case.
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
