//! Every session with its reach and its waiting mail: the rows of `ccsend --list` and `ccmail top`.

use std::collections::BTreeMap;
use std::time::Instant;

use mailbox_core::Mailbox;
use mailbox_core::internal::{Endpoint, Host, Name, Presence};
use mailbox_core::time::now;
use session_core::{Roster, Session, Status};

use crate::addressing::reach::reach;
use crate::context::Context;
use crate::failure::Result;
use crate::hosts::requests::RosterRow;
use crate::hosts::roster::{Extent, rosters};
use crate::hosts::settings::LinkSettings;
use crate::observer::Warning;
use crate::reachability::Reach;

#[derive(Clone, Debug)]
pub struct Row {
    pub id: Endpoint,
    /// A script's address has no agent session.
    pub session: Option<Session>,
    pub reach: Reach,
    /// Whether a watcher holds the session's lease but is not delivering.
    pub stuck: bool,
    /// How many messages to the session are not in a final state.
    pub waiting: usize,
    pub names: Vec<Name>,
    /// Why the session's part of the mailbox could not be read.
    pub fault: Option<String>,
    /// For a session on another host, the row from that host's roster.
    pub far: Option<RosterRow>,
}

impl Row {
    pub fn blank(id: &Endpoint) -> Row {
        Row {
            id: id.clone(),
            session: None,
            reach: Reach::None,
            stuck: false,
            waiting: 0,
            names: Vec::new(),
            fault: None,
            far: None,
        }
    }

    /// A row of a host's roster, under the id that the session has on that host.
    pub fn of_roster(theirs: RosterRow) -> Row {
        let (id, names) = (theirs.id.clone(), theirs.names.clone());
        Row { reach: theirs.reach, waiting: theirs.waiting, names, far: Some(theirs), ..Row::blank(&id) }
    }

    pub fn far(host: &Host, theirs: RosterRow) -> Option<Row> {
        Some(Row { id: host.stand_in(&theirs.id).ok()?, ..Row::of_roster(theirs) })
    }

    /// Whether `@all` includes the session. A running session with no watcher is included, so that the sender is told
    /// that the session could not be reached.
    pub fn is_in_all(&self) -> bool {
        !self.id.is_person() && (self.reach != Reach::None || self.stuck || self.status().is_running())
    }

    /// Whether to list the row. A script's address that has only old history is not listed.
    pub fn is_worth_listing(&self) -> bool {
        self.agent().is_some() || self.reach != Reach::None || self.stuck || self.waiting > 0 || !self.names.is_empty()
    }

    pub fn status(&self) -> Status {
        let here = self.session.as_ref().map(|session| session.status);
        here.or(self.far.as_ref().map(|far| far.status)).unwrap_or_default()
    }

    pub fn agent(&self) -> Option<String> {
        self.session.as_ref().map(|session| session.agent.to_string()).or_else(|| self.far.as_ref()?.agent.clone())
    }

    pub fn title(&self) -> Option<&String> {
        self.session.as_ref().map_or_else(|| self.far.as_ref()?.title.as_ref(), |session| session.title.as_ref())
    }

    /// The session's names, title and team, on one line.
    pub fn label(&self) -> String {
        let title = self.title().or_else(|| self.session.as_ref()?.opening.as_ref()).cloned();
        let human = self.id.located().1.is_person().then(Name::person);
        let names = self.names.iter().chain(&human);
        let team = self.session.as_ref().and_then(|session| Some(format!("[team {}]", session.team.as_ref()?)));
        names.map(|name| self.id.spell_name(name)).chain(title).chain(team).collect::<Vec<_>>().join(" ")
    }

    pub fn last_active(&self) -> Option<u64> {
        let far = || self.far.as_ref()?.idle_ms.map(|idle| now().saturating_sub(idle));
        self.session.as_ref().map_or_else(far, |session| session.last_active)
    }
}

/// The rows, most recently active first.
pub fn rows(
    context: &Context,
    mailbox: Option<&Mailbox>,
    roster: Roster,
    heartbeat_deadline: Instant,
) -> Result<Vec<Row>> {
    let blank = Row::blank;
    let mut rows: BTreeMap<Endpoint, Row> = BTreeMap::new();
    for session in roster.sessions {
        if let Ok(id) = session.id.parse() {
            let row = Row { session: Some(session), ..blank(&id) };
            rows.insert(id, row);
        }
    }
    if let Some(mailbox) = mailbox {
        let (context, mailbox) = (&context.for_many_sessions(), mailbox.surveyed()?);
        let mut ids = mailbox.sessions()?;
        ids.retain(|id| !id.is_link());
        ids.extend(rows.values().filter(|row| row.status().is_running()).map(|row| row.id.clone()));
        let with_mail = mailbox.sessions_with_lines()?;
        for id in ids {
            let session_mailbox = mailbox.for_session(&id);
            let row = rows.entry(id.clone()).or_insert_with(|| blank(&id));
            let mut look = || {
                let (session_reach, presence) = reach(context, &session_mailbox, heartbeat_deadline)?;
                row.reach = session_reach;
                row.stuck = matches!(presence, Presence::Wedged(..) | Presence::Unread(_));
                row.waiting = if with_mail.contains(&id) { session_mailbox.inbox().pending()?.len() } else { 0 };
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

/// The sessions of every linked host, and an error message for each host that could not be listed.
pub fn far_rows_and_faults(context: &Context, extent: Extent) -> Result<(Vec<Row>, Vec<String>)> {
    let hosts: Vec<Host> = LinkSettings::of(context).all().into_keys().collect();
    let (mut rows, mut faults) = (Vec::new(), Vec::new());
    for (host, reply) in hosts.iter().zip(rosters(context, &hosts, extent)) {
        match reply {
            Ok(theirs) => rows.extend(theirs.into_iter().filter_map(|row| Row::far(host, row))),
            Err(error) => faults.push(error.into_failure(host).message),
        }
    }
    Ok((rows, faults))
}

/// As [`far_rows_and_faults`], with a warning for each fault.
pub fn far_rows(context: &Context, extent: Extent) -> Result<Vec<Row>> {
    let (rows, faults) = far_rows_and_faults(context, extent)?;
    for fault in faults {
        context.warn(Warning::Problem(fault));
    }
    Ok(rows)
}
