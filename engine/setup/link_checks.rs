//! `doctor`'s checks of the links to other hosts.

use crate::context::Context;
use crate::failure::Result;
use crate::findings::Findings;
use crate::hosts::settings::{Level, raise_command};
use crate::hosts::status::{LinkStatus, hub_fault, survey};
use crate::wording::count;

/// Checks each link, and looks for mail that waits for a host which is no longer linked.
pub fn check(context: &Context, findings: &mut Findings) -> Result<()> {
    if let Some(failure) = hub_fault(context) {
        findings.fault(failure.message.clone(), context.advice(&failure).into_iter().next().unwrap_or_default());
    }
    let links = survey(context, None)?;
    for LinkStatus { host, is_up, is_dialled, error, waiting, allow, has_held_mail, held_here, .. } in &links {
        let state = format!("the link to {host} is {}", if *is_up { "up" } else { "down" });
        match error {
            None => findings.ok(format!("{state}, and {host} may {allow}")),
            Some(error) => {
                let what = format!("{state}, with {} waiting: {}", count(*waiting, "message"), error.message);
                let fix = context.advice(error).into_iter().next().unwrap_or_else(|| "ccmail link run".to_owned());
                // A host that this machine does not dial may just be asleep, so that is a fault only if mail waits.
                if *is_dialled || *waiting > 0 { findings.fault(what, fix) } else { findings.note(what, fix) }
            }
        }
        if *held_here > 0 {
            let what = format!(
                "{} to {host} from a sandboxed session may not leave this machine",
                count(*held_here, "message")
            );
            findings.note(what, raise_command(host, Level::Send));
        }
        if *has_held_mail {
            findings.note(
                format!("mail from {host} is held, since it may only reply"),
                format!("ccmail link allow {host} send"),
            );
        }
    }
    let Some(mailbox) = context.mailbox()? else { return Ok(()) };
    for host in mailbox.sessions_with_lines()?.iter().filter_map(|outbox| outbox.outbox_of()) {
        let is_link = links.iter().any(|link| link.host == host);
        let pending = if is_link { Vec::new() } else { mailbox.for_session(&host.outbox()).inbox().pending()? };
        if let Some(first) = pending.first() {
            findings.fault(
                format!("{host} is no longer a link, and has {} waiting", count(pending.len(), "message")),
                format!("link it again, or stop keeping each with: ccmail cancel {} --force", first.id()),
            );
        }
    }
    Ok(())
}
