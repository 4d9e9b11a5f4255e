//! The status of each link, for `ccmail link` and `doctor`.

use mailbox_core::internal::{Host, LinkFolder};
use mailbox_core::time::{Millis, now};
use mailbox_core::{Mailbox, MessageId};
use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::hosts::calls::CallError;
use crate::hosts::requests::quoted;
use crate::hosts::roster::{self, Extent};
use crate::hosts::settings::{Carrier, Level, LinkSettings};
use crate::next_step::NextStep;

const STANDING: &str = "standing";

/// The note that a link's process keeps about one host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LinkNote {
    pub is_up: bool,
    pub since: Option<Millis>,
    /// A message that the host cannot take although the host is up, and the reason.
    pub refusal: Option<(MessageId, String)>,
    /// Whether the host has offered mail that the host's level does not allow.
    pub has_barred: bool,
}

impl LinkNote {
    pub fn read(mailbox: &Mailbox, host: &Host) -> LinkNote {
        mailbox.link_note(host, STANDING).and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }

    pub fn write(&self, folder: &LinkFolder) -> Result<()> {
        Ok(folder.write_note(STANDING, &serde_json::to_vec(self).map_err(Failure::no)?)?)
    }

    /// Marks the host as up. Returns whether the note changed.
    pub fn come_up(&mut self) -> bool {
        self.change_to(LinkNote { is_up: true, ..self.clone() })
    }

    /// Marks the host as down. Returns whether the note changed.
    pub fn go_down(&mut self) -> bool {
        self.change_to(LinkNote { is_up: false, ..self.clone() })
    }

    fn change_to(&mut self, next: LinkNote) -> bool {
        let is_news = next.is_up != self.is_up || self.since.is_none();
        if is_news {
            *self = LinkNote { since: Some(now()), ..next };
        }
        is_news
    }
}

pub struct LinkStatus {
    pub host: Host,
    /// `command` or `nats`.
    pub carrier: &'static str,
    /// Whether this machine is the side that dials, by running a command.
    pub is_dialled: bool,
    /// Whether the host answered a request just now.
    pub is_up: bool,
    pub since: Option<Millis>,
    /// Why the host is down, or takes no mail.
    pub error: Option<Failure>,
    /// How many messages to the host are not in a final state.
    pub waiting: usize,
    pub allow: Level,
    /// What this machine's sandboxed sessions may do on the host.
    pub sandboxed: Level,
    /// Whether mail from the host is held back because the host's level is too low.
    pub has_held_mail: bool,
    /// How many messages to the host are held on this machine because a sandboxed session sent them.
    pub held_here: usize,
}

/// The status of each link, or of the host `only`. Each host is asked whether it is up.
pub fn survey(context: &Context, only: Option<&Host>) -> Result<Vec<LinkStatus>> {
    let mut links = LinkSettings::of(context).all();
    links.retain(|host, _| only.is_none_or(|only| only == host));
    if links.is_empty() {
        return Ok(Vec::new());
    }
    let (mailbox, hosts) = (context.create_mailbox()?, Vec::from_iter(links.keys().cloned()));
    let (replies, with_mail) = (roster::rosters(context, &hosts, Extent::Reachable), mailbox.sessions_with_lines()?);
    let mut all = Vec::new();
    for ((host, link), reply) in links.into_iter().zip(replies) {
        let (standing, link, outbox) = (LinkNote::read(&mailbox, &host), link.ok(), host.outbox());
        let sandboxed = link.as_ref().map(|link| link.sandboxed).unwrap_or_default();
        let (carrier, allow) = link.map_or((None, Level::Reply), |link| (Some(link.carrier), link.allow));
        let pending =
            if with_mail.contains(&outbox) { mailbox.for_session(&outbox).inbox().pending()? } else { Vec::new() };
        let refusal =
            standing.refusal.filter(|(id, _)| pending.iter().any(|message| message.id() == id)).map(|(id, why)| {
                Failure::no(format!("it cannot take message {id}, and so none behind that: {}", quoted(&why)))
                    .next(format!("make room on {host}, or withdraw it with"), NextStep::Cancel(id.clone()))
            });
        let is_up = reply.is_ok();
        all.push(LinkStatus {
            carrier: if carrier == Some(Carrier::Nats) { "nats" } else { "command" },
            is_dialled: matches!(carrier, Some(Carrier::Command { .. }) | None),
            is_up,
            since: if standing.is_up == is_up { standing.since } else { None },
            error: reply.err().map(|(CallError::Down(failure) | CallError::Refused(failure))| failure).or(refusal),
            waiting: pending.len(),
            allow,
            has_held_mail: standing.has_barred && allow < Level::Send,
            sandboxed,
            held_here: pending.iter().filter(|message| message.is_held_here()).count(),
            host,
        });
    }
    Ok(all)
}

/// The error in the hub's settings that keeps the hub's hosts out of the list of links, if there is such an error.
pub fn hub_fault(context: &Context) -> Option<Failure> {
    LinkSettings::of(context).through_hub().err()
}
