//! A command's call to another host. Calls pass through the mailbox, because a sandboxed command can only write files.

use std::cell::Cell;
use std::time::{Duration, Instant};

use mailbox_core::Mailbox;
use mailbox_core::internal::{CallId, Fact, Host, Presence, Proofs, Switchboard};
use serde::de::DeserializeOwned;

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::hosts::process;
use crate::hosts::requests::{DOWN_AFTER, Request, Response, quoted};
use crate::hosts::settings::{Carrier, LinkSettings, no_such_link, raise_command};
use crate::next_step::NextStep;
use crate::waiting::poll;

const MAX_HINTS: usize = 12;
/// How often an unanswered call is made again. The link's process may have taken the call and then died.
const REPEAT_EVERY: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub enum CallError {
    /// The host could not be asked, for this reason.
    Down(Failure),
    Refused(Failure),
}

pub type Reply<T> = std::result::Result<T, CallError>;

impl CallError {
    pub fn into_failure(self, host: &Host) -> Failure {
        match self {
            CallError::Down(cause) => Failure { message: format!("{host} is down: {}", cause.message), ..cause },
            CallError::Refused(failure) => failure,
        }
    }
}

/// A call in progress. Dropping the value withdraws the call.
pub struct Call {
    mailbox: Mailbox,
    board: Switchboard,
    host: Host,
    id: CallId,
    is_served: bool,
    request: Vec<u8>,
    proof: Fact,
    patience: Duration,
    made_at: Instant,
    repeated_at: Cell<Instant>,
}

impl Call {
    pub fn make(context: &Context, host: &Host, request: &Request) -> Result<Call> {
        let link = LinkSettings::of(context).link(host)?.ok_or_else(|| no_such_link(host))?;
        let (mailbox, is_served) = (context.create_mailbox()?, matches!(link.carrier, Carrier::Served { .. }));
        let board = mailbox.switchboard()?;
        let (id, patience) = (CallId::random(), request.patience() + DOWN_AFTER);
        let request = serde_json::to_vec(request).map_err(Failure::no)?;
        let proof = call_fact(host, &id, &request);
        if !context.acts_for_sandbox {
            // If the proof cannot be written, the call still goes out, but with only a sandbox's rights.
            let _ = Proofs::of(&mailbox).write(&proof);
        }
        board.call(host, &id, &request)?;
        if !is_served {
            process::start_for_command(context, &mailbox);
        }
        let (host, made_at) = (host.clone(), Instant::now());
        Ok(Call {
            mailbox,
            board,
            host,
            id,
            is_served,
            request,
            proof,
            patience,
            made_at,
            repeated_at: Cell::new(made_at),
        })
    }

    /// The outcome of the call, or `None` while the call is still waiting for an answer.
    pub fn outcome<T: DeserializeOwned>(&self) -> Option<Reply<T>> {
        // Check the link's process before the answer, so that an answer written just before the process ended is found.
        let absence = self.absence();
        match self.board.answer_to(&self.host, &self.id) {
            Ok(Some(bytes)) => Some(decode(&self.host, &bytes)),
            Ok(None) => absence.or_else(|| self.repeat_if_due().err()).map(|cause| Err(CallError::Down(cause))),
            Err(error) => Some(Err(CallError::Refused(error.into()))),
        }
    }

    fn repeat_if_due(&self) -> Result<()> {
        if self.repeated_at.get().elapsed() > REPEAT_EVERY && !self.board.is_untaken(&self.host, &self.id) {
            self.repeated_at.set(Instant::now());
            self.board.call(&self.host, &self.id, &self.request)?;
        }
        Ok(())
    }

    /// Why no answer will come, or `None` if an answer may still come.
    fn absence(&self) -> Option<Failure> {
        let age = self.made_at.elapsed();
        if age < DOWN_AFTER && !self.is_served {
            return None;
        }
        let lease = if self.is_served { self.host.outbox() } else { mailbox_core::internal::Endpoint::Dialler };
        let is_running = matches!(self.mailbox.for_session(&lease).lease_file().presence(), Ok(Presence::Live(_)));
        if self.is_served && !is_running {
            let purpose = format!("on {}, start a session or run", self.host);
            return Some(
                Failure::no("it is the side that dials, and is not connected").next(purpose, NextStep::RunLink),
            );
        }
        let is_ignored = self.repeated_at.get().elapsed() >= DOWN_AFTER && self.board.is_untaken(&self.host, &self.id);
        (!is_running || is_ignored || age > self.patience).then(|| {
            Failure::no("the link's process on this machine does not answer")
                .next("outside any sandbox, start it with", NextStep::RunLink)
        })
    }

    pub fn wait<T: DeserializeOwned>(&self) -> Reply<T> {
        let mut outcome = None;
        let _ = poll(2 * self.patience, || {
            outcome = self.outcome();
            Ok(outcome.is_some())
        });
        outcome.unwrap_or_else(|| Err(CallError::Down(Failure::no("it does not answer"))))
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.board.hang_up(&self.host, &self.id);
        Proofs::of(&self.mailbox).remove(&self.proof);
    }
}

pub fn decode<T: DeserializeOwned>(host: &Host, bytes: &[u8]) -> Reply<T> {
    match serde_json::from_slice(bytes) {
        Ok(Response::Answer(answer)) => Ok(answer),
        Ok(Response::Down { why, fix }) => {
            Err(CallError::Down(Failure::no(quoted(&why)).hints(fix.as_deref().map(quoted))))
        }
        Ok(Response::Withheld(needed)) => Err(CallError::Refused(
            Failure::no(format!(
                "this may be a sandbox, and a sandboxed session needs the level {needed} on {host} for that"
            ))
            .hint(format!("only the user can raise it: {}", raise_command(host, needed))),
        )),
        Ok(Response::Refusal { cannot_tell, message, hints }) => {
            let fail = if cannot_tell { Failure::cannot_tell } else { Failure::no };
            let hints = hints.iter().take(MAX_HINTS).map(|hint| format!("on {host}: {}", quoted(hint)));
            Err(CallError::Refused(fail(format!("{host} says: {}", quoted(&message))).hints(hints)))
        }
        Err(_) => Err(CallError::Refused(
            Failure::no(format!("{host}'s answer cannot be understood")).hint("install the same version on both hosts"),
        )),
    }
}

/// Makes a call, and waits for its outcome.
pub fn call<T: DeserializeOwned>(context: &Context, host: &Host, request: &Request) -> Reply<T> {
    Call::make(context, host, request).map_err(CallError::Refused)?.wait()
}

/// Makes one call to each of `hosts` at once.
pub fn call_each<T: DeserializeOwned>(context: &Context, hosts: &[Host], request: &Request) -> Vec<Reply<T>> {
    crate::platform::allow_many_open_files();
    let calls: Vec<Result<Call>> = hosts.iter().map(|host| Call::make(context, host, request)).collect();
    calls.into_iter().map(|call| call.map_err(CallError::Refused)?.wait()).collect()
}

/// The fact to prove for a call: that a process outside any sandbox made call `id` to `host`.
pub fn call_fact(host: &Host, id: &CallId, request: &[u8]) -> Fact {
    Fact::new(id.as_str(), &[b"call", host.as_str().as_bytes(), request])
}
