//! `ccmail gc`: deleting old mail, and printing what was deleted.

use ccmail::cli::ccmail::Gc;
use ccmail::cli::effect;
use ccmail::exit::{Exit, report_failure};
use ccmail::output::{Format, Out};
use ccmail::results::mail::GcLine;
use engine::context::Context;
use engine::failure::Result;
use engine::history::gc::prune;
use engine::wording::count;
use mailbox_core::internal::Pruned;

pub fn run(context: &Context, args: &Gc, format: Format) -> Result<Exit> {
    let keep = args.older_than.map_or_else(|| context.settings().map(|settings| settings.keep_for), Ok)?;
    let (Pruned { messages, bytes, waiting }, failures) = prune(context, keep, effect(args.dry_run))?;
    for failure in &failures {
        report_failure("ccmail", failure);
    }
    let mut out = Out::default();
    if format.is_json() {
        out.json(&GcLine { deleted: messages, bytes, undelivered: waiting, dry_run: args.dry_run })?;
    } else {
        let verb = if args.dry_run { "would delete" } else { "deleted" };
        out.line(format!(
            "{verb} {} ({bytes} bytes); kept {waiting} undelivered",
            count(messages as usize, "message")
        ))?;
    }
    Ok(if failures.is_empty() { Exit::Done } else { Exit::No })
}
