//! The integration of an agent whose extension runs `ccarm ID --via AGENT` and reads its output.
//!
//! An extension can give text to the model only as a user message, so its channel carries only the notice.

use std::path::Path;

use mailbox_core::internal::{Endpoint, Rank};
use serde::Deserialize;
use session_core::{Agent, Ownership, path_variable, process};

use crate::addressing::forwarding::{self, OpenReason};
use crate::autonomy::Autonomy;
use crate::context::Context;
use crate::delivering::channel::Style;
use crate::delivering::payload::Payload;
use crate::delivering::plan::{Integration, Plan, Planned, WatchRequest};
use crate::delivering::stdout_channel::StdoutChannel;
use crate::failure::{Failure, Result};
use crate::powers::start::Start;

/// An extension sets this to `new` if the session replaces its last one, and not after a switch to another.
const START_VARIABLE: &str = "CCMAIL_SESSION_START";
/// An extension may set this to the path of the session's transcript.
const TRANSCRIPT_VARIABLE: &str = "CCMAIL_TRANSCRIPT";

pub struct Extension {
    pub agent: Agent,
    /// Whether a notice would do harm to the session in this transcript just now, so that its mail has to wait.
    pub must_wait: Option<fn(&Path, &str) -> bool>,
}

/// What an extension tells `ccmail hook AGENT start` of a session.
#[derive(Deserialize)]
struct Report {
    session_id: Endpoint,
    /// The arguments that would give a client the session's present limits.
    arguments: Vec<String>,
    autonomy: Autonomy,
}

/// Records the powers that an extension reports on standard input.
pub fn note_powers(context: &Context, agent: Agent) -> Result<()> {
    let report: Report = Payload::read_as()?;
    // An extension may run in a worker, which does not see its client's flags.
    let client = context.client_arguments(agent);
    let bypasses =
        Start::from_arguments(context, agent, &client.unwrap_or_default()).autonomy == Some(Autonomy::Unattended);
    let autonomy = Some(if bypasses { Autonomy::Unattended } else { report.autonomy });
    Start { autonomy, ..Start::from_arguments(context, agent, &report.arguments) }
        .save(context, report.session_id.as_str())
}

impl Integration for Extension {
    fn name(&self) -> &'static str {
        self.agent.name()
    }

    fn plan(&self, context: &Context, request: &WatchRequest) -> Result<Option<Planned>> {
        let session = request.id.clone().ok_or_else(|| Failure::usage("an extension has to give the session's id"))?;
        let (owner, path) = (process::ancestors().next(), path_variable(TRANSCRIPT_VARIABLE));
        if let (Some(owner), None) = (&owner, &request.resumed) {
            let is_new = std::env::var(START_VARIABLE).is_ok_and(|why| why == "new");
            let transcript = path.as_deref();
            let ownership =
                Ownership { agent: self.agent, session: session.as_str(), owner, transcript, hooked: false };
            forwarding::note_opened(
                context,
                &ownership,
                if is_new { OpenReason::Replaces } else { OpenReason::Other },
            )?;
        }
        let mut channel = StdoutChannel::new("extension", Style::Notice)?;
        if let Some((must_wait, path)) = self.must_wait.zip(path) {
            let id = session.clone();
            channel.pause_while(move || must_wait(&path, id.as_str()));
        }
        let plan = Plan { owner, ..Plan::new(session, Some(self.agent), Rank::Integration, request) };
        Ok(Some((plan, Box::new(channel))))
    }
}
