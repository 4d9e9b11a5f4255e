//! Every session with its reach and its waiting mail: the rows of `ccsend --list` and `ccmail top`.

use std::collections::BTreeMap;
use std::time::Instant;

use mailbox_core::{Mailbox, Presence, SessionId};
use session_core::{Roster, Session, Status};

use crate::failure::Result;
use crate::reach::{Reach, reach};
use crate::world::World;

#[derive(Clone, Debug)]
pub struct Row {
    pub id: SessionId,
    /// A script's address has no agent session.
    pub session: Option<Session>,
    pub reach: Reach,
    /// Whether a watcher holds its lease and is not delivering.
    pub stuck: bool,
    /// Messages to it whose state is not final.
    pub waiting: usize,
    pub names: Vec<SessionId>,
    /// Why its part of the mailbox could not be read.
    pub fault: Option<String>,
}

impl Row {
    pub fn blank(id: &SessionId) -> Row {
        Row {
            id: id.clone(),
            session: None,
            reach: Reach::None,
            stuck: false,
            waiting: 0,
            names: Vec::new(),
            fault: None,
        }
    }

    /// Whether it is more than the leftover history of a script's address.
    pub fn is_worth_listing(&self) -> bool {
        self.session.is_some() || self.reach != Reach::None || self.stuck || self.waiting > 0 || !self.names.is_empty()
    }

    pub fn status(&self) -> Status {
        self.session.as_ref().map_or(Status::Unknown, |session| session.status)
    }

    pub fn agent(&self) -> String {
        self.session.as_ref().map_or_else(|| "-".to_owned(), |session| session.agent.to_string())
    }

    /// Its names and title.
    pub fn label(&self) -> String {
        let title = self.session.as_ref().and_then(|session| session.title.clone().or(session.opening.clone()));
        self.names.iter().map(|name| format!("@{name}")).chain(title).collect::<Vec<_>>().join(" ")
    }

    pub fn last_active(&self) -> Option<u64> {
        self.session.as_ref()?.last_active
    }
}

/// The rows, most recently active first.
pub fn rows(world: &World, mailbox: Option<&Mailbox>, roster: Roster, patience: Instant) -> Result<Vec<Row>> {
    let blank = Row::blank;
    let mut rows: BTreeMap<SessionId, Row> = BTreeMap::new();
    for session in roster.sessions {
        if let Ok(id) = session.id.parse() {
            let row = Row { session: Some(session), ..blank(&id) };
            rows.insert(id, row);
        }
    }
    if let Some(mailbox) = mailbox {
        let mut ids = mailbox.sessions()?;
        ids.extend(rows.values().filter(|row| row.status().is_running()).map(|row| row.id.clone()));
        let with_mail = mailbox.sessions_with_lines()?;
        for id in ids {
            let (slot, row) = (mailbox.slot(&id), rows.entry(id.clone()).or_insert_with(|| blank(&id)));
            let mut look = || {
                let presence;
                (row.reach, presence) = reach(world, &slot, patience)?;
                row.stuck = matches!(presence, Presence::Wedged(..) | Presence::Unread(_));
                row.waiting = if with_mail.contains(&id) { slot.pending()?.len() } else { 0 };
                Ok::<_, crate::failure::Failure>(())
            };
            row.fault = look().err().map(|failure| failure.message);
        }
        for (name, holder) in mailbox.names()? {
            rows.entry(holder.clone()).or_insert_with(|| blank(&holder)).names.push(name);
        }
    }
    let mut rows: Vec<Row> = rows.into_values().collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.last_active()));
    Ok(rows)
}
