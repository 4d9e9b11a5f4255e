//! Another host's list of sessions, and the local copy that is used while the host is down.

use mailbox_core::Mailbox;
use mailbox_core::internal::Host;
use mailbox_core::text::one_line;

use crate::context::Context;
use crate::hosts::calls::{self, Reply};
use crate::hosts::requests::{Found, Request, RosterRow};
use crate::reachability::Reach;

const ROSTER: &str = "roster";

/// The most sessions that are taken from one host's answer.
pub const MAX_ROWS: usize = 1000;

const MAX_NAMES: usize = 8;

/// Another host's rows, limited in number and length, and made safe to print.
fn tidied(mut rows: Vec<RosterRow>) -> Vec<RosterRow> {
    rows.retain(|row| !row.id.is_link());
    rows.truncate(MAX_ROWS);
    for row in &mut rows {
        row.names.truncate(MAX_NAMES);
        row.title = row.title.as_deref().map(|title| one_line(title, 200));
        row.agent = row.agent.as_deref().map(|agent| one_line(agent, 20));
    }
    rows
}

pub fn last_roster(mailbox: &Mailbox, host: &Host) -> Vec<RosterRow> {
    mailbox.link_note(host, ROSTER).and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

/// Stores the fields that identify each of `host`'s sessions. If the write fails, the only loss is that fewer sessions
/// can be named while the link is down.
fn remember(mailbox: &Mailbox, host: &Host, rows: &[RosterRow]) {
    let lasting = |row: &RosterRow| RosterRow { status: Default::default(), waiting: 0, idle_ms: None, ..row.clone() };
    let rows: Vec<RosterRow> = rows.iter().map(lasting).collect();
    if rows != last_roster(mailbox, host) {
        let bytes = serde_json::to_vec(&rows).unwrap_or_default();
        let _ = mailbox.link_folder(host).and_then(|folder| folder.write_note(ROSTER, &bytes));
    }
}

pub fn remember_answer(mailbox: &Mailbox, host: &Host, answer: &[u8]) {
    if let Ok(rows) = calls::decode(host, answer) {
        remember(mailbox, host, &tidied(rows));
    }
}

/// Adds the sessions that a send has found to the stored roster. A hub's hosts are asked for a roster only when
/// somebody lists their sessions, so the stored roster could otherwise stay empty.
pub fn remember_found(mailbox: &Mailbox, host: &Host, found: &[Found]) {
    let mut rows = last_roster(mailbox, host);
    let before = rows.clone();
    for Found { id, name, title, reach, .. } in found.iter().filter(|found| found.reach != Reach::None) {
        if rows.iter().all(|row| row.id != *id) {
            let (id, title, agent) = (id.clone(), title.clone(), id.is_uuid().then(String::new));
            let (names, status) = (Vec::new(), Default::default());
            rows.insert(0, RosterRow { id, names, title, agent, status, reach: *reach, waiting: 0, idle_ms: None });
        }
        let Some(name) = name else { continue };
        for row in &mut rows {
            if (row.id == *id) != row.names.contains(name) {
                row.names.retain(|other| other != name);
                if row.id == *id {
                    row.names.push(name.clone());
                }
            }
        }
    }
    if rows != before {
        remember(mailbox, host, &tidied(rows));
    }
}

/// Which of the other hosts' sessions to list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Reachable,
    /// Unreachable sessions too, on the hosts that give this machine the level `read`.
    All,
}

/// Asks each of `hosts` for its current roster.
pub fn rosters(context: &Context, hosts: &[Host], extent: Extent) -> Vec<Reply<Vec<RosterRow>>> {
    let replies = calls::call_each(context, hosts, &Request::Roster { all: extent == Extent::All });
    let keep = |(host, reply): (&Host, Reply<Vec<RosterRow>>)| {
        let rows = tidied(reply?);
        if let (Extent::Reachable, Ok(mailbox)) = (extent, context.create_mailbox()) {
            remember(&mailbox, host, &rows);
        }
        Ok(rows)
    };
    hosts.iter().zip(replies).map(keep).collect()
}
