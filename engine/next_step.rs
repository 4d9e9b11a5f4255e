//! What a caller can do next, as data. Each front end words the steps: the command line shows shell commands.

use mailbox_core::MessageId;
use mailbox_core::internal::{Endpoint, Name};

#[derive(Clone, Debug)]
pub enum NextStep {
    ListRecipients,
    ListSessions,
    ListRecentSessions,
    ListSubagents(String),
    ListMessages,
    ListLinks,
    ListWatches,
    /// Send a message to `to`, or else to the sender of `re`, or else to a session that the caller picks.
    Send {
        to: Option<String>,
        re: Option<MessageId>,
    },
    ReadInbox,
    Show(MessageId),
    ShowFirstPart(MessageId),
    CheckStatus(MessageId),
    ReadLog(Endpoint),
    Cancel(MessageId),
    StopKeeping(MessageId),
    /// Take this name, or else one that the caller picks.
    TakeName(Option<Name>),
    /// Wait for these sessions, or else for one that the caller picks.
    Wait {
        sessions: Vec<Endpoint>,
        for_any: bool,
    },
    StopWatching,
    Checkpoint,
    RunDoctor,
    RunLink,
}

impl NextStep {
    pub fn send_to(to: impl ToString) -> NextStep {
        NextStep::Send { to: Some(to.to_string()), re: None }
    }

    pub fn reply_to(message: &MessageId) -> NextStep {
        NextStep::Send { to: None, re: Some(message.clone()) }
    }
}
