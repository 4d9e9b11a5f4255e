//! `ccmail log`: who told whom what.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use ccmail::cli::ccmail::LogArgs;
use ccmail::exit::Exit;
use ccmail::output::{Format, Out, local, warn};
use ccmail::results::mail::{LogLine, StateLine};
use engine::addressing::address::{self, Purpose};
use engine::addressing::name_book::NameBook;
use engine::context::Context;
use engine::failure::Result;
use engine::history::latest::{Latest, Reread};
use engine::history::spread::Spread;
use engine::history::traffic::{self, Listed, Traffic};
use engine::platform::reader_gone;
use engine::showing::json::SenderLine;
use engine::showing::viewer::Viewer;
use engine::wording::count;
use mailbox_core::internal::{Layout, Message, SendId};
use mailbox_core::{Mailbox, State, frame};

const DEFAULT_LAST: usize = 50;
const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

pub fn run(context: &Context, args: &LogArgs, format: Format) -> Result<Exit> {
    let session = args
        .session
        .as_ref()
        .map(|query| address::resolve(context, query, Purpose::Send { sender: None }))
        .transpose()?
        .map(|target| target.id);
    let thread =
        args.thread.as_ref().map(|id| context.message(id)).transpose()?.map(|(_, message)| message.thread().clone());
    let wanted = |message: &Message| {
        let envelope = &message.envelope;
        let recipient = message.recipient();
        let parties = [Some(&recipient), envelope.from.id.as_ref(), envelope.formerly_to.as_ref()];
        session.as_ref().is_none_or(|session| parties.contains(&Some(session)))
            && thread.as_ref().is_none_or(|thread| thread == message.thread())
    };
    let layout =
        if format.is_json() { Layout::Bare } else { Layout::Excerpt(if thread.is_some() { 1000 } else { 100 }) };
    let (mut traffic, mut out, mut warned) = (Traffic::new(context), Out::default(), HashSet::new());
    let mut limit = args.last.or((!format.is_json() && thread.is_none()).then_some(DEFAULT_LAST));
    loop {
        if let Some(mailbox) = context.mailbox()?.as_ref().map(Mailbox::surveyed).transpose()? {
            let mut latest = Latest::new(limit.take());
            let (names, mut spreads) = (NameBook::read(&mailbox), HashMap::<SendId, Spread>::new());
            traffic.update(&mailbox, |message| {
                if !wanted(&message) {
                    return;
                }
                // JSON lists each copy of a broadcast. Text lists only the first copy, with a summary of all.
                if let Some(broadcast) = message.envelope.broadcast.as_ref()
                    && !format.is_json()
                {
                    let spread = spreads.entry(broadcast.id.clone()).or_default();
                    spread.add(message.status.state);
                    if spread.total() > 1 {
                        return;
                    }
                }
                latest.add(message);
            })?;
            for fault in traffic.faults.iter().filter(|fault| warned.insert((*fault).clone())) {
                warn(format!("warning: skipped {fault}"));
            }
            if latest.left_out > 0 && args.last.is_none() {
                out.line(format!("{} not shown. More: --last N", count(latest.left_out, "earlier message")))?;
            }
            let (mut viewer, mut missing) = (None, 0);
            for reread in latest.oldest_first(&mailbox) {
                let Reread::Found(mut message, state) = reread else {
                    missing += 1;
                    continue;
                };
                let body =
                    traffic::list(viewer.get_or_insert_with(|| Viewer::new(context, &mailbox)), &mut message, layout);
                // Print the state that the scan found, even if reading the body has refreshed it. With `--follow`, the
                // next update reports any change since the scan.
                if args.follow || (state == State::Seen && !message.status.is_final()) {
                    message.status.state = state;
                }
                match format {
                    Format::Json => out.json(&log_line(&mailbox, &message, body, &names))?,
                    Format::Text => out.line(row(&message, body, &names, &spreads))?,
                }
            }
            out.flush()?;
            if missing > 0 {
                let missing = count(missing, "message");
                warn(format!(
                    "warning: skipped {missing} that changed or became unreadable meanwhile. Run: ccmail log"
                ));
            }
        }
        if !args.follow || reader_gone(FOLLOW_INTERVAL) {
            return Ok(Exit::Done);
        }
    }
}

fn log_line(mailbox: &Mailbox, message: &Message, body: Listed, names: &NameBook) -> LogLine {
    let envelope = &message.envelope;
    let (body, repeat) = if let Listed::Text { text, repeat } = body { (Some(text), repeat) } else { (None, false) };
    LogLine {
        message: StateLine::of(mailbox, message, names),
        from: SenderLine::of(&envelope.from),
        re: envelope.re.clone(),
        thread: message.thread().clone(),
        kind: envelope.kind,
        body,
        redelivered: repeat,
        broadcast: envelope.broadcast.clone(),
    }
}

fn row(message: &Message, body: Listed, names: &NameBook, spreads: &HashMap<SendId, Spread>) -> String {
    let envelope = &message.envelope;
    let spread =
        envelope.broadcast.as_ref().and_then(|broadcast| Some((&broadcast.group, spreads.get(&broadcast.id)?)));
    let (state, to) = match spread {
        Some((group, spread)) if spread.total() > 1 => ("broadcast".to_owned(), format!("@{group} ({spread})")),
        _ => (message.status.state.to_string(), names.label(&message.recipient())),
    };
    let remarks = [
        envelope.re.as_ref().map(|re| format!(" re {re}")),
        envelope.quiet.then(|| " (quiet)".to_owned()),
        (!envelope.attachments.is_empty()).then(|| format!(" with {}", count(envelope.attachments.len(), "file"))),
    ];
    let (time, from) = (local(envelope.sent_at, "%m-%d %H:%M:%S"), frame::sender(&envelope.from));
    let remarks: String = remarks.into_iter().flatten().collect();
    format!("{time}  {}  {state:11}  {from} -> {to}{remarks}: {}", message.id(), body.describe(message))
}
