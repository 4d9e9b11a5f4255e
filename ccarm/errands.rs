//! The notices that a session gets about its own sent mail, and about sessions that it asked to hear of.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ccmail::awaiting::{self, Followed};
use ccmail::failure::Result;
use ccmail::output::count;
use ccmail::recipient::Recipient;
use ccmail::settings::Settings;
use ccmail::world::World;
use mailbox_core::time::{brief, now, since};
use mailbox_core::{Draft, Envelope, Errand, HEARTBEAT, Kind, MessageId, Sender, Slot, State};
use session_core::Status;

/// One round never takes longer, so that a long list cannot delay mail.
const ROUND_BUDGET: Duration = Duration::from_millis(100);

enum Outcome {
    /// Look again after this long.
    Later(Duration),
    Done,
    Tell(String),
}

#[derive(Default)]
pub struct Errands {
    due: HashMap<MessageId, Instant>,
}

impl Errands {
    /// Looks after the errands that `owner` left, and puts notices in `own`.
    pub fn run(&mut self, world: &World, settings: &Settings, owner: &Slot, own: &Slot) -> Result<()> {
        let started = Instant::now();
        let mut ids = owner.errands()?;
        ids.retain(|id| self.due.get(id).is_none_or(|&due| due <= started));
        ids.sort_by_key(|id| self.due.get(id).copied());
        for id in ids.into_iter().take_while(|_| started.elapsed() < ROUND_BUDGET) {
            let outcome =
                owner.errand(&id)?.map_or(Ok(Outcome::Done), |errand| check(world, settings, own, &id, errand));
            match outcome.unwrap_or(Outcome::Later(30 * HEARTBEAT)) {
                Outcome::Later(pause) => {
                    self.due.insert(id, started + pause);
                    continue;
                }
                Outcome::Tell(text) => tell(own, &id, &text)?,
                Outcome::Done => {}
            }
            owner.finish_errand(&id)?;
        }
        self.due.retain(|_, due| *due + 100 * HEARTBEAT > started);
        Ok(())
    }
}

/// The key makes it one notice, even if this watcher dies before it can finish the errand.
fn tell(own: &Slot, errand: &MessageId, text: &str) -> Result<()> {
    let from = Sender { id: None, label: "ccmail".to_owned(), agent: None };
    let envelope = Envelope { kind: Kind::Notice, ..Envelope::new(own.session().clone(), from, text.as_bytes()) };
    own.send(Draft { envelope, body: text.as_bytes(), key: Some(&format!("\0notice {errand}")), allowance: None })?;
    Ok(())
}

fn check(world: &World, settings: &Settings, own: &Slot, id: &MessageId, errand: Errand) -> Result<Outcome> {
    let mailbox = own.mailbox();
    match errand {
        Errand::Mail { at, .. } | Errand::Idle { at, .. } if since(at) > settings.keep_for => Ok(Outcome::Done),
        Errand::Mail { to, at, reachable } => {
            let Some(message) = mailbox.follow(&to, id)? else { return Ok(Outcome::Done) };
            let until_late = reachable.then(|| settings.unseen_notice_after.saturating_sub(since(at)));
            let until_expiry =
                message.envelope.expires_at.map(|deadline| Duration::from_millis(deadline.saturating_sub(now())));
            let mut followed = Followed::new(world, mailbox, message, None);
            if until_late != Some(Duration::ZERO) && followed.message.status.state != State::Unconfirmed {
                followed = followed.fresh();
            }
            followed.update()?;
            let (message, state) = (&followed.message, followed.message.status.state);
            let about = format!("Your message {id} to {}", message.envelope.to.short());
            Ok(if followed.has_arrived() || state == State::Cancelled {
                Outcome::Done
            } else if matches!(state, State::Expired | State::Refused | State::Unconfirmed) {
                Outcome::Tell(format!("{about} is {state}: {}.", awaiting::explain(message)))
            } else if until_late == Some(Duration::ZERO) {
                Outcome::Tell(format!(
                    "{about} is still unseen after {}. It is {state}: {}. Check it with: ccmail status {id}",
                    brief(since(at)),
                    awaiting::explain(message)
                ))
            } else {
                let deadlines = until_late.into_iter().chain(until_expiry.filter(|left| !left.is_zero()));
                Outcome::Later(deadlines.fold((since(at) / 10).min(30 * HEARTBEAT), Duration::min))
            })
        }
        Errand::Idle { session, .. } => {
            let session = mailbox.destination(&session)?;
            let short = session.short();
            Ok(match awaiting::rest(&mut Recipient::new(world, &session, None), &mailbox.slot(&session))? {
                None | Some((Status::Unknown | Status::Busy, _)) => Outcome::Later(Duration::ZERO),
                Some((Status::Waiting, _)) => Outcome::Tell(format!(
                    "Session {short} is waiting for its human. See what for with: ccread --doing"
                )),
                Some((status, unshown @ 1..)) => Outcome::Tell(format!(
                    "Session {short} is {status}, and has not been shown {}. See why with: ccmail log {short}",
                    count(unshown, "message")
                )),
                Some((status, _)) => Outcome::Tell(format!(
                    "Session {short} is {status}. Read its last words with: ccread {short} --last 2"
                )),
            })
        }
    }
}
