//! Answering a far host's request to read one of this machine's sessions.

use engine::addressing::address::{self, Purpose};
use engine::context::{Context, PEERS};
use engine::failure::Result;
use engine::hosts::requests::{ReadRequest, Reading};
use engine::reading::transcripts;
use mailbox_core::internal::MAX_ANSWER_BYTES;
use session_core::{Conversation, Role, ToolCalls};
use xxhash_rust::xxh64::xxh64;

/// The bytes that an answer reserves for everything other than the turns.
const SPARE_BYTES: usize = 4096;

pub fn answer(context: &Context, request: &ReadRequest) -> Result<Reading> {
    let id = address::resolve_here(context, &request.query, Purpose::Read)?.id;
    let session = transcripts::current(context, id.as_str());
    let source = transcripts::latest(context, session.clone(), request.subagent.as_deref())?;
    let is_first = request.unless.is_none();
    let heading = match &session {
        Some(session) if is_first => Some(transcripts::heading(context, session)),
        _ => None,
    };
    let later_id =
        session.and_then(|session| transcripts::later_id(context, &session)).filter(|next| next != id.as_str());
    let mut reading = Reading {
        id,
        heading,
        later_id,
        version: None,
        turns: Vec::new(),
        left_out: 0,
        subagents: Vec::new(),
        skipped: 0,
    };
    let Some(source) = source else { return Ok(reading) };
    reading.version = Some(xxh64(format!("{:?} {:?}", source.path, source.stamp).as_bytes(), 0));
    if request.subagent.as_deref() == Some("") {
        reading.subagents = source.subagents().into_iter().map(|(source, about)| (source.id, about)).collect();
    } else if reading.version != request.unless {
        let tools = if request.tools { ToolCalls::Included } else { ToolCalls::Omitted };
        let mut conversation = Conversation::new(PEERS, tools);
        match request.last {
            Some(count) => conversation = Conversation::tail(&source, PEERS, tools, count, |_| true)?,
            None => conversation.update(&source)?,
        }
        transcripts::check_shape(&source, &conversation)?;
        conversation.turns.retain(|turn| request.sent || turn.role != Role::Sent);
        reading.skipped = conversation.cursor.skipped.damaged + conversation.cursor.skipped.unknown;
        let mut room = MAX_ANSWER_BYTES - SPARE_BYTES;
        for (at, turn) in conversation.turns.iter().enumerate().rev() {
            let length = serde_json::to_vec(turn).map_or(0, |json| json.len() + 1);
            if length > room {
                reading.left_out = at + 1;
                break;
            }
            room -= length;
        }
        reading.turns = conversation.turns.split_off(reading.left_out);
    }
    Ok(reading)
}
