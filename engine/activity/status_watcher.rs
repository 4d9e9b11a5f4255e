//! The one source of "this session has halted", for watches, `--notify-idle` and `notify_command`.

use std::collections::{BTreeSet, HashMap};

use mailbox_core::Mailbox;
use mailbox_core::internal::Endpoint;

use crate::activity::rest::{RestProbe, Rested};
use crate::context::Context;
use crate::failure::Result;

/// Looks at any number of sessions again and again, at a cost that grows as their number does.
pub struct StatusWatcher {
    context: Context,
    observations: HashMap<Endpoint, Observation>,
}

/// One session as of the last look.
pub struct Observation {
    pub probe: RestProbe,
    /// `None` while it has more to do, or if its files cannot be read.
    pub rested: Option<Rested>,
}

impl StatusWatcher {
    pub fn new(context: &Context) -> StatusWatcher {
        StatusWatcher { context: context.for_many_sessions(), observations: HashMap::new() }
    }

    /// The context for whatever else a look has to find out about many sessions.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Looks at `ids`, and forgets every other session.
    pub fn look(&mut self, mailbox: &Mailbox, ids: &BTreeSet<Endpoint>) -> Result<()> {
        self.observations.retain(|id, _| ids.contains(id));
        let mailbox = mailbox.for_visits_to(ids.len())?;
        for id in ids {
            let observation = self.observation(id);
            // One session's damaged files must not hide the others' news.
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
