//! Detects the turn ends of many sessions. Watches, `--notify-idle` and `notify_command` all get their turn ends here.

use std::collections::{BTreeSet, HashMap};

use mailbox_core::Mailbox;
use mailbox_core::internal::Endpoint;

use crate::activity::rest::{RestProbe, Rested};
use crate::context::Context;
use crate::failure::Result;

/// Checks any number of sessions repeatedly. The cost of one check is linear in the number of sessions.
pub struct StatusWatcher {
    context: Context,
    observations: HashMap<Endpoint, Observation>,
}

/// What the last [`StatusWatcher::look`] found for one session.
pub struct Observation {
    pub probe: RestProbe,
    /// `None` while the session has more to do, or if the session's files cannot be read.
    pub rested: Option<Rested>,
}

impl StatusWatcher {
    pub fn new(context: &Context) -> StatusWatcher {
        StatusWatcher { context: context.for_many_sessions(), observations: HashMap::new() }
    }

    /// A context that is set up for many sessions, for the caller's other look-ups during the same check.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Checks the sessions in `ids`, and forgets every other session.
    pub fn look(&mut self, mailbox: &Mailbox, ids: &BTreeSet<Endpoint>) -> Result<()> {
        self.observations.retain(|id, _| ids.contains(id));
        let mailbox = mailbox.for_visits_to(ids.len())?;
        for id in ids {
            let observation = self.observation(id);
            // Ignore errors, so that one session's damaged files do not hide the turn ends of the other sessions.
            observation.rested = observation.probe.look(&mailbox).ok().flatten();
        }
        self.context.finder.forget_lookups();
        Ok(())
    }

    pub fn observation(&mut self, id: &Endpoint) -> &mut Observation {
        self.observations
            .entry(id.clone())
            .or_insert_with(|| Observation { probe: RestProbe::new(&self.context, id), rested: None })
    }
}
