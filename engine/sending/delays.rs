//! Finds what holds up a message that a command waits for, and whether waiting longer can help.

use std::time::{Duration, Instant};

use mailbox_core::internal::{Endpoint, Message, SessionMailbox};
use mailbox_core::time::period;
use mailbox_core::{Mailbox, MessageId};
use session_core::Status;

use crate::activity::rest::RestProbe;
use crate::addressing::{forwarding, reach};
use crate::context::Context;
use crate::reachability::Reach;
use crate::turn_end::TurnEndKind;

/// How long a recipient must stay stopped or idle before a wait gives up. A session looks stopped while its client
/// restarts, and looks idle between two turns.
const LASTING: Duration = Duration::from_secs(10);
/// How long a recipient's own `--ask` must hold up a message before a wait gives up. If the `--ask` only runs in the
/// background, the recipient takes its mail within this time.
const BLOCKING: Duration = Duration::from_millis(1500);

/// The state of the recipient that holds a message up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delay {
    Stopped,
    NotListening,
    AtDialog,
    Failed,
    /// The recipient has seen the message, and is idle.
    /// `may_wake` is whether a background task or a notice may still start another turn.
    EndedTurn {
        may_wake: bool,
    },
    /// The recipient is itself waiting for the sender to answer this question.
    AsksBack(MessageId),
}

/// Checks one message's recipient repeatedly, and remembers how long the current delay has lasted.
#[derive(Default)]
pub(super) struct DelayFinder {
    probe: Option<(Endpoint, RestProbe)>,
    found: Option<(Delay, Instant)>,
}

impl DelayFinder {
    /// Checks the recipient once. `sender` is the session that is blocked on this wait, if any.
    pub fn look(&mut self, context: &Context, mailbox: &Mailbox, message: &Message, sender: Option<&Endpoint>) {
        let delay = self.find(context, mailbox, message, sender);
        if self.delay() != delay.as_ref() {
            self.found = delay.map(|delay| (delay, Instant::now()));
        }
    }

    /// The delay that the last [`DelayFinder::look`] found.
    pub fn delay(&self) -> Option<&Delay> {
        self.found.as_ref().map(|(delay, _)| delay)
    }

    pub fn is_futile(&self) -> bool {
        match &self.found {
            Some((Delay::Stopped | Delay::EndedTurn { may_wake: false }, since)) => since.elapsed() >= period(LASTING),
            Some((Delay::AsksBack(_), since)) => since.elapsed() >= BLOCKING,
            _ => false,
        }
    }

    fn find(
        &mut self,
        context: &Context,
        mailbox: &Mailbox,
        message: &Message,
        sender: Option<&Endpoint>,
    ) -> Option<Delay> {
        if message.envelope.far.is_some() || message.envelope.to.is_person() {
            return None;
        }
        let id = forwarding::destination(context, mailbox, &message.envelope.to).ok()?;
        let (theirs, has_arrived) = (mailbox.for_session(&id), message.status.has_arrived());
        self.probe.take_if(|(known, _)| *known != id);
        let (_, probe) = self.probe.get_or_insert_with(|| (id.clone(), RestProbe::new(context, &id)));
        let turn_end = probe.look(mailbox).ok()?.and_then(|rested| rested.turn_end).map(|turn_end| turn_end.mark.kind);
        let is_unreachable =
            || reach::reach(context, &theirs, Instant::now()).is_ok_and(|(reach, _)| reach == Reach::None);
        // Do not require the status `Busy`. A sandboxed sender cannot see that the recipient is busy, but can see the
        // lock that the recipient's `--ask` holds.
        if !matches!(probe.status(), Status::Idle | Status::Waiting)
            && !has_arrived
            && let Some(question) = sender.and_then(|sender| theirs.questions().open_to(sender))
        {
            return Some(Delay::AsksBack(question));
        }
        match turn_end {
            // A stopped session can still be reachable, if a script runs a watcher for the session's address.
            Some(TurnEndKind::Stopped) => is_unreachable().then_some(Delay::Stopped),
            Some(TurnEndKind::Blocked) => Some(Delay::AtDialog),
            Some(TurnEndKind::Failed) => Some(Delay::Failed),
            Some(TurnEndKind::Done) if has_arrived && !message.status.is_handed_for_good() => {
                let has_task = probe.session().is_some_and(|session| session.clients.iter().any(|one| one.background));
                Some(Delay::EndedTurn { may_wake: has_task || expects_news(&theirs) })
            }
            _ => (!has_arrived && is_unreachable()).then_some(Delay::NotListening),
        }
    }
}

/// Whether the recipient has a subscription or a watch.
/// The resulting notice may wake the recipient, which may then reply.
fn expects_news(theirs: &SessionMailbox) -> bool {
    theirs.subscriptions().ids().is_ok_and(|ids| !ids.is_empty())
        || theirs.notes().watches().is_ok_and(|file| file.is_some())
}
