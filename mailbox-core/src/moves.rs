//! Moving a message to another session, under the same id.

use crate::record::moved_record;
use crate::{Endpoint, Envelope, Message, RecordEvent, Result, Sender, SessionMailbox, State};

/// The kind of session that a message moves to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveTarget {
    /// The same client, under a new session id. Mail that the client has already queued may still reach the model.
    SameClient,
    /// Another session, which replaces a session that has stopped.
    OtherSession,
    /// The new holder of the name that the message was sent to.
    /// Mail that the earlier holder may have been shown does not move.
    NameHolder,
}

/// Moves messages out of one session's mailbox.
pub struct Moves<'a> {
    own: &'a SessionMailbox,
}

impl SessionMailbox {
    pub fn moves(&self) -> Moves<'_> {
        Moves { own: self }
    }
}

impl Moves<'_> {
    /// The messages that could move: every message that is not final, and every message whose move is unfinished.
    pub fn movable(&self) -> Result<Vec<Message>> {
        let is_half_moved = |message: &Message| message.status.moved_to.is_some() && !message.status.copied;
        self.own.inbox().unreleased(|message| !message.status.is_final() || is_half_moved(message))
    }

    /// Moves a message that was sent to a name to the name's holder, if the holder is another session. The caller holds
    /// the lock that keeps names from changing hands.
    pub fn pass_to_holder(&self, message: &mut Message) -> Result<()> {
        match self.own.mailbox.new_holder(message)? {
            Some(holder) => self.move_to(message, &holder, MoveTarget::NameHolder).map(drop),
            None => Ok(()),
        }
    }

    /// Moves a message to another session, under the same id. Returns false if the message could no longer be moved.
    pub fn move_to(&self, message: &mut Message, to: &Endpoint, target: MoveTarget) -> Result<bool> {
        // The new conversation has not seen what the old conversation was shown,
        // so the message may need queueing again.
        let starts_over = match message.status.state {
            State::Previewed => target != MoveTarget::NameHolder,
            State::Handed | State::Unconfirmed => target == MoveTarget::OtherSession,
            _ => false,
        };
        if starts_over && !message.status.is_final() {
            self.own.records().append(message, RecordEvent::Requeued)?;
        }
        let moved = RecordEvent::Moved { to: to.clone(), if_unshown: target == MoveTarget::NameHolder };
        if !message.status.is_final() && self.own.records().append(message, moved)? {
            self.copy_out(message, to)?;
            return Ok(true);
        }
        self.finish_move(message).map(|()| false)
    }

    /// Finishes a move that another process began. The old inbox line is released only once the move is finished.
    pub(crate) fn finish_move(&self, message: &mut Message) -> Result<()> {
        let Some(to) = message.status.moved_to.clone() else { return Ok(()) };
        if message.status.copied {
            return Ok(());
        }
        // If the target's record is not final, the target may have no inbox line yet, so the message is copied again.
        // Writing a duplicate line is harmless, and cheaper than searching for the first line.
        let has_arrived = |there: Message| match (there.envelope.moves, message.envelope.moves) {
            _ if there.status.moved_to.is_none() => there.status.is_final(),
            // Earlier releases do not count moves, so compare the times instead.
            (0, 0) => there.status.changed_at >= message.status.changed_at,
            (theirs, ours) => theirs > ours,
        };
        if self.own.mailbox.for_session(&to).records().read(message.id())?.is_some_and(has_arrived) {
            return self.own.records().append(message, RecordEvent::Copied).map(drop);
        }
        self.copy_out(message, &to)
    }

    fn copy_out(&self, message: &mut Message, to: &Endpoint) -> Result<()> {
        let envelope = Envelope {
            to: to.clone(),
            formerly_to: Some(self.own.session.clone()),
            moves: message.envelope.moves.saturating_add(1),
            spooled_ns: None,
            // A script's plain line only borrowed a sequence number from the preceding line.
            // Zero makes the target assign one.
            seq: if message.envelope.from == Sender::unidentified() { 0 } else { message.envelope.seq },
            ..message.envelope.clone()
        };
        let record = moved_record(&self.own.records().bytes(message.id())?, &envelope, self.own.clock().now());
        self.own.mailbox.for_session(to).intake().take_in(envelope, self.own, &record)?;
        self.own.records().append(message, RecordEvent::Copied).map(drop)
    }
}
