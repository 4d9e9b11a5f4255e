//! The calls that this machine has made to one far host, and that are still waiting for an answer.

use std::collections::HashMap;
use std::time::Instant;

use engine::failure::Failure;
use engine::hosts::requests::{DOWN_AFTER, Request, Response};
use engine::hosts::settings::Level;
use mailbox_core::internal::CallId;
use mailbox_core::internal::MAX_ANSWER_BYTES;

use crate::records::{Packet, Record};

struct OpenCall {
    request: Request,
    limit: Option<Level>,
    made_at: Instant,
    /// The number of the ping that follows the call's latest sending. `None` if the call is due to be sent.
    round: Option<u64>,
    answer: Vec<u8>,
}

#[derive(Default)]
pub struct OpenCalls(HashMap<CallId, OpenCall>);

pub fn down(failure: &Failure) -> Vec<u8> {
    Response::<()>::Down { why: failure.message.clone(), fix: failure.first_text_hint() }.encode()
}

impl OpenCalls {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, id: CallId, request: Request, limit: Option<Level>) {
        self.0.entry(id).or_insert(OpenCall {
            request,
            limit,
            made_at: Instant::now(),
            round: None,
            answer: Vec::new(),
        });
    }

    pub fn send(&mut self, round: u64, out: &mut Vec<Packet>) {
        for (id, call) in self.0.iter_mut().filter(|(_, call)| call.round.is_none()) {
            call.round = Some(round);
            out.push(Record::Call { call: id.clone(), request: call.request.clone(), limit: call.limit }.into());
        }
    }

    /// Handles the pong to the ping of `round`. An unanswered call from before that ping may have been lost, so the
    /// call is sent again.
    pub fn retry_unanswered(&mut self, round: u64) {
        for call in self.0.values_mut().filter(|call| call.answer.is_empty()) {
            call.round.take_if(|sent| *sent <= round);
        }
    }

    /// Adds a piece to the answer of call `id`, and returns the answer once the answer is whole.
    pub fn piece(&mut self, id: &CallId, offset: usize, total: usize, bytes: &[u8]) -> Option<Vec<u8>> {
        let call = self.0.get_mut(id).filter(|call| call.answer.len() == offset && total <= MAX_ANSWER_BYTES)?;
        call.answer.extend(bytes);
        if call.answer.len() < total { None } else { self.0.remove(id).map(|call| call.answer) }
    }

    pub fn due_at(&self, heard_at: Option<Instant>) -> Option<Instant> {
        self.0.values().map(|call| call.deadline(heard_at)).min()
    }

    /// Removes and returns the calls that have waited too long. `heard_at` is when the far host was last heard.
    pub fn expire(&mut self, heard_at: Option<Instant>) -> Vec<CallId> {
        self.0.extract_if(|_, call| call.deadline(heard_at) <= Instant::now()).map(|(id, _)| id).collect()
    }

    pub fn end_all(&mut self) -> Vec<CallId> {
        self.0.drain().map(|(id, _)| id).collect()
    }
}

impl OpenCall {
    fn deadline(&self, heard_at: Option<Instant>) -> Instant {
        (heard_at.map_or(self.made_at, |at| at.max(self.made_at)) + DOWN_AFTER)
            .min(self.made_at + self.request.patience())
    }
}
