//! The integration for an agent whose extension runs `ccarm ID --via AGENT` and reads the watcher's output.
//!
//! An extension can give text to the model only as a user message, so the channel carries only the fixed notice.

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

/// An extension sets this variable to `new` if the session replaces the client's previous session. A switch to another
/// session does not count.
const START_VARIABLE: &str = "CCMAIL_SESSION_START";
/// An extension may set this variable to the path of the session's transcript.
const TRANSCRIPT_VARIABLE: &str = "CCMAIL_TRANSCRIPT";

pub struct Extension {
    pub agent: Agent,
    /// Given a transcript's path and a session id, says whether a notice would harm the session just now. If so, the
    /// session's mail waits.
    pub must_wait: Option<fn(&Path, &str) -> bool>,
}

/// What an extension reports about a session to `ccmail hook AGENT start`.
#[derive(Deserialize)]
struct Report {
    session_id: Endpoint,
    /// The command-line arguments that would start a client with the session's current limits.
    arguments: Vec<String>,
    autonomy: Autonomy,
}

/// Records the powers that an extension reports on standard input.
pub fn note_powers(context: &Context, agent: Agent) -> Result<()> {
    let report: Report = Payload::read_as()?;
    // Check the client's own flags too, because an extension may run in a worker that cannot see those flags.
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
        let plan = Plan { owner, ..Plan::new(context, session, Some(self.agent), Rank::Integration, request) };
        Ok(Some((plan, Box::new(channel))))
    }
}
