//! The last exchange with a hub's hosts before this machine leaves the hub. A machine such as a CI runner may never
//! come back to finish the exchange.

use std::time::Duration;

use engine::context::Context;
use engine::failure::Result;
use engine::hosts::calls::call_each;
use engine::hosts::requests::Request;
use engine::hosts::status::LinkNote;
use engine::waiting::poll;
use mailbox_core::State;
use mailbox_core::internal::{Host, Message};

/// How long to wait for the far hosts to store the mail that is on its way to them. Only the hosts that answered this
/// machine's `Farewell` call are waited for.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(10);

/// Waits for this machine's reports and mail to reach `hosts`. Returns how many messages to `hosts` still have no final
/// state.
pub fn wind_up(context: &Context, hosts: &[Host]) -> Result<usize> {
    let mailbox = context.create_mailbox()?;
    let with_lines = mailbox.sessions_with_lines()?;
    let pending = |host: &Host| -> Result<Vec<Message>> {
        let outbox = host.outbox();
        Ok(if with_lines.contains(&outbox) { mailbox.for_session(&outbox).inbox().pending()? } else { Vec::new() })
    };
    let mut involved = Vec::new();
    for host in hosts {
        // A received message is marked as finished before its last report is sent, so any far host that is up may still
        // be owed a report.
        if mailbox.has_open_arrivals(host) || LinkNote::read(&mailbox, host).is_up || !pending(host)?.is_empty() {
            involved.push(host.clone());
        }
    }
    let replies = call_each::<()>(context, &involved, &Request::Farewell);
    let present: Vec<&Host> =
        involved.iter().zip(replies).filter_map(|(host, reply)| reply.ok().map(|()| host)).collect();
    poll(ARRIVAL_TIMEOUT, || {
        present.iter().try_fold(true, |is_done, host| Ok(is_done && !pending(host)?.iter().any(is_on_its_way)))
    })?;
    involved.iter().map(|host| Ok(pending(host)?.len())).sum()
}

fn is_on_its_way(message: &Message) -> bool {
    message.status.state == State::Queued && message.status.far.stored.is_none()
}
