//! `ccmail log`: who told whom what.

use std::collections::HashSet;
use std::time::Duration;

use ccmail::address::{self, Actor, Purpose};
use ccmail::awaiting::to_json;
use ccmail::cli::ccmail::Log;
use ccmail::failure::{Exit, Result};
use ccmail::output::{Out, count, local, reader_gone, warn};
use ccmail::recipient::Recipient;
use ccmail::world::World;
use mailbox_core::text::one_line;
use mailbox_core::{Mailbox, Message, frame};
use serde_json::json;

use crate::traffic::{self, Traffic};

const DEFAULT_LAST: usize = 50;
const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

pub fn run(world: &World, args: &Log, json: bool) -> Result<Exit> {
    let session = args
        .session
        .as_ref()
        .map(|query| address::resolve(world, query, Purpose::Send { sender: None }))
        .transpose()?
        .map(|target| target.id);
    let thread = args
        .thread
        .as_ref()
        .map(|id| world.message(id))
        .transpose()?
        .map(|(_, message)| traffic::thread_of(&message).clone());
    let wanted = |message: &Message| {
        let envelope = &message.envelope;
        let parties = [Some(&envelope.to), envelope.from.id.as_ref(), envelope.formerly_to.as_ref()];
        session.as_ref().is_none_or(|session| parties.contains(&Some(session)))
            && thread.as_ref().is_none_or(|thread| thread == traffic::thread_of(message))
    };
    let mut caller = Actor::find(world, None)
        .ok()
        .flatten()
        .map(|actor| (Recipient::new(world, &actor.id, actor.session.map(|caller| caller.agent)), actor.id));
    let (mut traffic, mut out, mut warned) = (Traffic::default(), Out::default(), HashSet::new());
    let mut limit = args.last.or((!json && thread.is_none()).then_some(DEFAULT_LAST));
    loop {
        if let Some(mailbox) = world.mailbox()? {
            let mut changed = traffic.update(world, &mailbox)?;
            traffic
                .faults
                .iter()
                .filter(|fault| warned.insert((*fault).clone()))
                .for_each(|fault| warn(format!("warning: skipped {fault}")));
            changed.retain(wanted);
            let left_out = changed.len().saturating_sub(limit.take().unwrap_or(usize::MAX));
            if left_out > 0 && args.last.is_none() {
                out.line(format!("{} not shown. More: --last N", count(left_out, "earlier message")))?;
            }
            let gate = caller.as_mut().filter(|_| !changed.is_empty()).map(|(own, id)| {
                own.look();
                (own.gate(None, false), &*id)
            });
            for message in &changed[left_out..] {
                // The log is no way around the reader's own inbound policy.
                let withheld = gate.is_some_and(|(gate, id)| *id == message.envelope.to && gate.withholds(message));
                let body = (!withheld).then(|| traffic::body(&mailbox, message)).flatten();
                print(&mut out, &mailbox, message, body, json, if thread.is_some() { 1000 } else { 100 })?;
            }
            out.flush()?;
        }
        if !args.follow || reader_gone(FOLLOW_INTERVAL) {
            return Ok(Exit::Done);
        }
    }
}

fn print(
    out: &mut Out,
    mailbox: &Mailbox,
    message: &Message,
    body: Option<String>,
    json: bool,
    width: usize,
) -> std::io::Result<()> {
    let envelope = &message.envelope;
    if json {
        let mut line = to_json(mailbox, message);
        for (field, value) in [
            ("from", json!(envelope.from)),
            ("re", json!(envelope.re)),
            ("thread", json!(traffic::thread_of(message))),
            ("kind", json!(envelope.kind)),
            ("body", json!(body)),
        ] {
            line[field] = value;
        }
        return out.json(&line);
    }
    let re = envelope.re.as_ref().map_or(String::new(), |re| format!(" re {re}"));
    let text = body.map_or_else(|| traffic::placeholder(message), |body| one_line(&body, width));
    let (time, from) = (local(envelope.sent_at, "%m-%d %H:%M:%S"), frame::sender(&envelope.from));
    out.line(format!(
        "{time}  {}  {:11}  {from} -> {}{re}: {text}",
        message.id(),
        message.status.state,
        envelope.to.short()
    ))
}
