//! The one source of "this session has halted", for watches, `--notify-idle` and `notify_command`.

use std::collections::{BTreeSet, HashMap};

use mailbox_core::Mailbox;
use mailbox_core::internal::Endpoint;

use crate::activity::rest::{RestProbe, Rested};
use crate::context::Context;
use crate::failure::Result;

/// Looks at any number of sessions again and again, at a cost that grows as their number does.
pub struct Lookout {
    context: Context,
    sights: HashMap<Endpoint, Sight>,
}

/// One session as of the last look.
pub struct Sight {
    pub probe: RestProbe,
    /// `None` while it has more to do, or if its files cannot be read.
    pub rested: Option<Rested>,
}

impl Lookout {
    pub fn new(context: &Context) -> Lookout {
        Lookout { context: context.for_many_sessions(), sights: HashMap::new() }
    }

    /// The context for whatever else a look has to find out about many sessions.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Looks at `ids`, and forgets every other session.
    pub fn look(&mut self, mailbox: &Mailbox, ids: &BTreeSet<Endpoint>) -> Result<()> {
        self.sights.retain(|id, _| ids.contains(id));
        let mailbox = mailbox.for_visits_to(ids.len())?;
        for id in ids {
            let sight = self.sight(id);
            // One session's damaged files must not hide the others' news.
            sight.rested = sight.probe.look(&mailbox).ok().flatten();
        }
        self.context.finder.forget_lookups();
        Ok(())
    }

    pub fn sight(&mut self, id: &Endpoint) -> &mut Sight {
        self.sights
            .entry(id.clone())
            .or_insert_with(|| Sight { probe: RestProbe::new(&self.context, id), rested: None })
    }
}
