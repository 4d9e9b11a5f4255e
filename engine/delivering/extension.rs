//! The integration of an agent whose extension runs `ccarm ID --via AGENT` and reads its output.
//!
//! An extension can give text to the model only as a user message, so its channel carries only the notice.

use mailbox_core::internal::Rank;
use session_core::{Agent, Ownership, path_variable, process};

use crate::addressing::forwarding::{self, Opening};
use crate::context::Context;
use crate::delivering::channel::Style;
use crate::delivering::plan::{Integration, Plan, Planned, WatchRequest};
use crate::delivering::stdout_channel::StdoutChannel;
use crate::failure::{Failure, Result};

/// An extension sets this to `new` if the session replaces its last one, and not after a switch to another.
const START_VARIABLE: &str = "CCMAIL_SESSION_START";
/// An extension may set this to the path of the session's transcript.
const TRANSCRIPT_VARIABLE: &str = "CCMAIL_TRANSCRIPT";

pub struct Extension(pub Agent);

impl Integration for Extension {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn plan(&self, context: &Context, request: &WatchRequest) -> Result<Option<Planned>> {
        let session = request.id.clone().ok_or_else(|| Failure::usage("an extension has to give the session's id"))?;
        let owner = process::ancestors().next();
        if let Some(owner) = &owner {
            let is_new = std::env::var(START_VARIABLE).is_ok_and(|why| why == "new");
            let path = path_variable(TRANSCRIPT_VARIABLE);
            let transcript = path.as_deref();
            let ownership = Ownership { agent: self.0, session: session.as_str(), owner, transcript, hooked: false };
            forwarding::note_opened(context, &ownership, if is_new { Opening::Replaces } else { Opening::Other })?;
        }
        let plan = Plan { owner, ..Plan::new(session, Some(self.0), Rank::Integration, request) };
        Ok(Some((plan, Box::new(StdoutChannel::new("extension", Style::Notice)?))))
    }
}
