//! Refreshes what is known of one running session, at a cost that does not grow with the number of sessions.

use crate::client::{Client, Liveness, Status};
use crate::finder::Finder;
use crate::owners;
use crate::reader::Reader;
use crate::report::Report;
use crate::session::Session;
use crate::status::{self, Lease};

impl Finder {
    /// Refreshes the session `earlier` from only the files that it was found in. `None` if a full search is needed.
    ///
    /// This misses a new client or a new copy of the transcript, so the caller must still search now and then.
    pub fn revisit(&self, earlier: &Session) -> Option<Session> {
        let (reader, facts) = (self.reader(earlier.agent)?, earlier.agent.facts());
        if earlier.clients.is_empty() || facts.shares_file {
            return None;
        }
        let mut session = earlier.clone();
        for copy in &mut session.copies {
            let stamp = copy.stamp_from(&copy.path.metadata().ok()?);
            // Unless the agent's clients record which session they have open, any change to the file may mean that the
            // conversation has moved to another file.
            if stamp.inode != copy.stamp.inode || (stamp != copy.stamp && !facts.has_registry) {
                return None;
            }
            copy.stamp = stamp;
        }
        if !facts.has_registry {
            let reports = Report::read_all(&self.machine, &session.id);
            let is_subagents = session.status == Status::Waiting && reports.iter().any(|one| one.subagent.is_some());
            if reports != earlier.reports || is_subagents {
                return None;
            }
            let is_same = |client| self.is_unchanged(reader, client);
            return (!earlier.copies.is_empty() && earlier.clients.iter().all(is_same)).then_some(session);
        }
        for client in &mut session.clients {
            let now = reader.registry_entry(client.home.as_ref()?, client.pid?).ok()??;
            let may_have_begun = || now.status_at != client.status_at || reader.transcript_of(&now).is_some();
            if !is_same_run(client, &now) || (earlier.copies.is_empty() && may_have_begun()) {
                return None;
            }
            *client = now;
        }
        status::settle_by_clients(&mut session, &|_| Lease::Free);
        // If the transcript grew while no known client is busy, an unknown client may be writing to it.
        let has_grown = session.copies.iter().zip(&earlier.copies).any(|(now, then)| now.stamp != then.stamp);
        (!has_grown || session.status == Status::Busy).then_some(session)
    }

    fn is_unchanged(&self, reader: &dyn Reader, client: &Client) -> bool {
        let Some(pid) = client.pid else { return reader.is_still_open(client) };
        owners::client(&self.machine, self.agents(), pid, &client.session).is_some_and(|now| is_same_run(client, &now))
            && !reader.has_closed(&self.machine, &client.session)
    }
}

fn is_same_run(earlier: &Client, now: &Client) -> bool {
    now.liveness == Liveness::Alive
        && !now.dormant
        && (&now.session, &now.key, &now.cwd) == (&earlier.session, &earlier.key, &earlier.cwd)
        && (&now.transcript, now.hooked) == (&earlier.transcript, earlier.hooked)
}
