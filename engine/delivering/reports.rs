//! Recording what a hook's payload says about the client's status, such as an open dialog.

use std::path::PathBuf;

use mailbox_core::time::now;
use session_core::json::Object;
use session_core::process::Process;
use session_core::{Agent, AwaitedCommand, Report, Sign};

use crate::context::Context;
use crate::failure::Result;

/// A dialog's subject is cut to this length, because a dialog can quote a whole file.
const MAX_SUBJECT_CHARACTERS: usize = 1000;

/// A change in the client's status that a hook's payload shows.
pub enum StatusNews {
    /// A dialog has opened. Some clients run no hook when the user consents, so consent shows only when the approved
    /// command starts. `command_variable` is an environment variable that identifies that command. See
    /// [`AwaitedCommand`].
    DialogOpened {
        subject: String,
        command_variable: Option<(&'static str, String)>,
    },
    /// The user has answered the dialog with this subject. `None` closes every dialog.
    DialogClosed(Option<String>),
    Idle,
}

impl StatusNews {
    /// The status change in a payload from one of ccmail's own extensions.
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
        let is_subagent = payload.get("agent_id").is_present() && transcript.is_absolute();
        let subagent = if is_subagent { Some(transcript) } else { None };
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
                // Withdraw only the matching report, because one call can end while another call's dialog is open.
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
        // Prefer the client's timestamp to the current time, because the next turn can begin before this hook has run.
        let at = payload.get("timestamp").time().unwrap_or_else(now);
        Ok(Report { sign, at, subagent }.save(machine, session)?)
    }
}
