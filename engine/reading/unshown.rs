//! Hides a caller's unshown mail when the caller reads the sender's transcript, which has the mail's text.
//!
//! The recipient's policy may withhold the mail. The sender may also still withdraw the mail, and would be told that
//! nobody saw it.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::OnceLock;

use mailbox_core::State;
use mailbox_core::internal::Message;
use session_core::{Millis, Role, Turn};

use crate::context::{Context, PEERS};
use crate::failure::Result;

pub const MASK: &str = "[left out: it may be mail that you have not been shown. See: ccmail inbox]";
/// How far a tool call's time can be from the time of the mail that it sent. A call can wait for consent before
/// sending, and run on afterwards.
const CALL_NEAR_SEND_MS: Millis = 3_600_000;

/// The mail to the caller that the caller has not been shown. The mailbox is read only once some text needs checking.
pub struct UnshownMail<'a> {
    context: &'a Context,
    /// The unshown mail. Holds `None` if the mailbox cannot be read, and then all mail counts as unshown.
    found: OnceLock<Option<Found>>,
}

#[derive(Default)]
struct Found {
    ids: HashSet<String>,
    /// For each unshown message, the range of times that the tool call which sent it can have.
    call_times: Vec<RangeInclusive<Millis>>,
}

impl<'a> UnshownMail<'a> {
    pub fn of_caller(context: &'a Context) -> UnshownMail<'a> {
        UnshownMail { context, found: OnceLock::new() }
    }

    fn holds(&self, is_among: impl FnOnce(&Found) -> bool) -> bool {
        self.found.get_or_init(|| find(self.context).ok()).as_ref().is_none_or(is_among)
    }

    /// Whether the tool call `command`, made at `time`, may have sent any of the unshown mail.
    pub fn may_be_in_command(&self, command: &str, time: Option<Millis>) -> bool {
        let is_then = |times: &RangeInclusive<Millis>| time.is_none_or(|time| times.contains(&time));
        command.contains(PEERS.program) && self.holds(|found| found.call_times.iter().any(is_then))
    }

    pub fn is_in(&self, turn: &Turn) -> bool {
        let is_listed = |ids: &[String]| self.holds(|found| ids.iter().any(|id| found.ids.contains(id)));
        // A `sent` turn's text can also be a whole shell command, which may include other sends.
        turn.recipients.as_ref().is_some_and(|recipients| is_listed(&recipients.messages))
            || (matches!(turn.role, Role::Tool | Role::Sent) && self.may_be_in_command(&turn.text, turn.time))
    }

    pub fn mask(&self, turns: &mut [Turn]) {
        for turn in turns.iter_mut().filter(|turn| self.is_in(turn)) {
            MASK.clone_into(&mut turn.text);
        }
    }
}

fn find(context: &Context) -> Result<Found> {
    let (mut found, callers) = (Found::default(), context.candidates());
    if callers.is_empty() {
        return Ok(found);
    }
    let Some(mailbox) = context.mailbox()? else { return Ok(found) };
    let mut note = |message: Message| {
        let Message { envelope, status, .. } = &message;
        let was_shown = matches!(status.state, State::Seen | State::Answered)
            || (status.state == State::Handed && status.is_final());
        if !was_shown && status.moved_to.is_none() {
            found.ids.insert(message.id().to_string());
            found
                .call_times
                .push(envelope.sent_at.saturating_sub(CALL_NEAR_SEND_MS)..=envelope.sent_at + CALL_NEAR_SEND_MS);
        }
    };
    for caller in callers {
        for own in mailbox.for_session(&mailbox.destination(&caller)?).forwards().own_ids() {
            own.inbox().visit_history(|_| true, &mut note)?;
        }
    }
    Ok(found)
}
