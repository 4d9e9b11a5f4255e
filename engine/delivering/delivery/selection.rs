//! Choosing the mail that goes into the next event.

use std::time::Instant;

use log::debug;
use mailbox_core::State;
use mailbox_core::frame::NOTICE;
use mailbox_core::internal::{Consumer, MailReader, Message, Rank, ReaderRole, Trim};
use session_core::Status;

use super::{Delivery, WakeReason};
use crate::delivering::announcing::{self, LastNotice};
use crate::delivering::batch::{Batch, Packer};
use crate::delivering::channel::{Channel, Style};
use crate::delivering::pace::MAX_BACKLOG;
use crate::delivering::plan::Plan;
use crate::delivering::ride;
use crate::failure::Result;
use crate::showing::progress::Progress;

impl Delivery {
    pub(super) fn next_batch(
        &mut self,
        plan: &Plan,
        channel: &mut dyn Channel,
        wake_reason: WakeReason,
    ) -> Result<Option<Batch>> {
        let (session_mailbox, messages) = self.drain.messages();
        let beat = wake_reason == WakeReason::Heartbeat;
        let waiting = |message: &Message| {
            (message.status.is_queued()
                && !self.in_doubt.contains(message.id())
                && (beat || !message.status.was_announced()))
                || (beat && message.status.state == State::Held)
        };
        // Quiet mail does not ride on a `--once` watcher. The model would have to start the watcher again, which costs
        // a model request.
        let may_ride = self.is_ride_offered && !plan.once;
        if !messages.iter().any(|message| waiting(message) && (may_ride || !message.envelope.quiet)) {
            return Ok(None);
        }
        if plan.agent.is_some() {
            self.recipient.reload();
        }
        let Ok(followed) = plan.read_client() else { return Ok(None) };
        let client = followed.or_else(|| if plan.inside { self.recipient.clients().first().cloned() } else { None });
        // Push nothing if the client has died or cannot be seen. The user's inbound policy depends partly on the
        // client, so without the client, mail that the user wants held could get through.
        if client.is_none() && (plan.is_orphaned() || self.recipient.hidden_by().is_some()) {
            return Ok(None);
        }
        let role = if plan.rank == Rank::Manual { ReaderRole::Channel } else { ReaderRole::UnaskedChannel };
        let gate = if role == ReaderRole::UnaskedChannel
            || messages.iter().any(|message| message.status.state == State::Held)
        {
            self.recipient.gate(client.as_ref())
        } else {
            self.recipient.cautious_gate(client.as_ref())
        };
        let needs_proof = self.recipient.needs_proof(client.as_ref());
        let client = client.map(|client| client.key);
        let (by, name) = (self.watcher.clone(), Some(channel.name().to_string()));
        let consumer =
            Consumer { by, receipts: plan.receipts, client, channel: name, collects: plan.once, needs_proof };
        let reader = MailReader::new(session_mailbox.clone(), gate, role, consumer);
        let (mut queued, withheld) = reader.admit_all(messages)?;
        queued.retain(|message| !self.in_doubt.contains(message.id()));
        if withheld != std::mem::replace(&mut self.withheld, withheld) {
            debug!("the policy {gate:?} withholds {withheld} from {role:?}");
        }
        self.is_batch_quiet = queued.iter().all(|message| message.envelope.quiet);
        if queued.is_empty() || (self.is_batch_quiet && !may_ride) {
            return Ok(None);
        }

        let style = channel.style();
        self.paced = matches!(style, Style::Frames { paced: true, .. });
        if style == Style::Notice || self.has_announced {
            for message in &mut queued {
                session_mailbox.records().refresh(message)?;
            }
            let at_rest = matches!(self.recipient.status(), Status::Idle | Status::Unknown);
            let repeat_after = at_rest.then_some(self.settings.redeliver_after);
            // Push nothing while a notice is open, even if the channel has changed its style since. Mail that is pushed
            // while the model fetches the same mail would be shown twice.
            self.has_announced = style == Style::Notice || LastNotice::of(&queued, repeat_after) == LastNotice::Open;
            if self.has_announced {
                let owed = announcing::announce(session_mailbox, &mut queued, repeat_after)?;
                return Ok(owed.then(|| Batch::of(format!("{NOTICE}\n"))));
            }
        }
        let inbox_command =
            if plan.inside { "ccmail inbox".to_owned() } else { format!("ccmail inbox --as {}", plan.session) };
        // Quiet mail never becomes a digest. A digest sends the model to its inbox, which costs a model request.
        let capacity = if self.is_batch_quiet { usize::MAX } else { self.pacer.capacity(Instant::now(), MAX_BACKLOG) };
        let packer = Packer {
            context: &self.context,
            reader: &reader,
            inbox_command: &inbox_command,
            // Trim nothing for a watcher that was started by hand, because a program may be reading the output.
            trim: if plan.rank == Rank::Manual { Trim::Nothing } else { Trim::ForModel },
            has_headline: plan.has_headline,
        };
        let mut batch = packer.pack(&mut queued, style, capacity)?;
        self.is_batch_quiet = ride::is_only_quiet(session_mailbox, &mut queued)?;
        if self.is_batch_quiet && !may_ride {
            batch.advance(Progress { failed: true, ..batch.progress }, session_mailbox, messages)?;
            return Ok(None);
        }
        if batch.text.is_empty() {
            return Ok(None);
        }
        self.last_event = batch.ids();
        Ok(Some(batch))
    }
}
