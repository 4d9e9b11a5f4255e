//! `ccmail gc`.

use ccmail::cli::ccmail::Gc;
use ccmail::failure::{Exit, Result};
use ccmail::output::{Out, count, warn};
use ccmail::recipient::Recipient;
use ccmail::world::World;
use mailbox_core::Pruned;
use serde_json::json;

pub fn run(world: &World, args: &Gc, json: bool) -> Result<Exit> {
    let keep = args.older_than.map_or_else(|| world.settings().map(|settings| settings.keep_for), Ok)?;
    let (mut total, mut exit) = (Pruned::default(), Exit::Done);
    if let Some(mailbox) = world.mailbox()? {
        let with_lines = mailbox.sessions_with_lines()?;
        for session in mailbox.sessions()? {
            let slot = mailbox.slot(&session);
            // A watcher that died may have left receipts unrecorded, and those make mail final.
            if !args.dry_run && with_lines.contains(&session) {
                let _ =
                    slot.pending().map(|mut pending| Recipient::new(world, &session, None).settle(&slot, &mut pending));
            }
            if let Err(error) = slot.prune(keep, args.dry_run, &mut total) {
                warn(format!("ccmail: {error}"));
                exit = Exit::No;
            }
        }
        if !args.dry_run {
            mailbox.prune_litter()?;
        }
    }
    let Pruned { messages, bytes, waiting } = total;
    let mut out = Out::default();
    if json {
        out.json(&json!({"deleted": messages, "bytes": bytes, "undelivered": waiting, "dry_run": args.dry_run}))?;
    } else {
        let verb = if args.dry_run { "would delete" } else { "deleted" };
        out.line(format!(
            "{verb} {} ({bytes} bytes); kept {waiting} undelivered",
            count(messages as usize, "message")
        ))?;
    }
    Ok(exit)
}
