//! Recording what a hook says of its client's status.

use std::path::PathBuf;

use mailbox_core::time::now;
use session_core::json::Object;
use session_core::process::Process;
use session_core::{Agent, AwaitedCommand, Report, Sign};

use crate::context::Context;
use crate::failure::Result;

/// A dialog can quote a whole file.
const MAX_SUBJECT_CHARACTERS: usize = 1000;

/// What a hook's payload shows.
pub enum StatusNews {
    /// `command_variable` is for a client that runs no hook when its user consents. See [`AwaitedCommand`].
    DialogOpened {
        subject: String,
        command_variable: Option<(&'static str, String)>,
    },
    /// The call with this subject, or with `None` any call, has been decided on.
    DialogClosed(Option<String>),
    Idle,
}

impl StatusNews {
    /// What an extension of ccmail's own says.
    pub fn of_extension(payload: &Object<'_>) -> Option<StatusNews> {
        match payload.word("hook_event_name") {
            "DialogOpened" => {
                Some(StatusNews::DialogOpened { subject: payload.string("subject"), command_variable: None })
            }
            "DialogClosed" => Some(StatusNews::DialogClosed(None)),
            _ => None,
        }
    }

    pub(super) fn record(self, context: &Context, agent: Agent, payload: &Object<'_>) -> Result<()> {
        let session = payload.word("session_id");
        let (machine, cut) =
            (context.machine(), |text: String| text.chars().take(MAX_SUBJECT_CHARACTERS).collect::<String>());
        let transcript = PathBuf::from(payload.string("transcript_path"));
        let subagent = Some(transcript).filter(|path| payload.get("agent_id").is_present() && path.is_absolute());
        let sign = match self {
            StatusNews::DialogOpened { subject, command_variable } => {
                let command = command_variable.and_then(|(name, value)| {
                    let (client, hook) = (context.finder.nearest_process(agent)?, Process::find(std::process::id())?);
                    Some(AwaitedCommand {
                        client_pid: client.pid,
                        asked_at: hook.start,
                        variable: (name.to_owned(), value),
                    })
                });
                Sign::Dialog { subject: cut(subject), command }
            }
            StatusNews::DialogClosed(Some(subject)) => {
                // Another call can end while this one's dialog is open.
                let subject = cut(subject);
                let is_its = |open: &Report| open.subagent == subagent && open.subject() == Some(&subject);
                if let Some(report) = Report::read_all(machine, session).into_iter().find(is_its) {
                    report.withdraw(machine, session);
                }
                return Ok(());
            }
            StatusNews::DialogClosed(None) => {
                Report::withdraw_all(machine, session);
                return Ok(());
            }
            StatusNews::Idle => Sign::Idle,
        };
        // The next turn can begin before a hook has run, so the client's own time counts.
        let at = payload.get("timestamp").time().unwrap_or_else(now);
        Ok(Report { sign, at, subagent }.save(machine, session)?)
    }
}
