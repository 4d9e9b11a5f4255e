//! Asks another host whether one of its sessions has come to rest.

use std::time::{Duration, Instant};

use mailbox_core::Mailbox;
use mailbox_core::internal::{Endpoint, Host, Message, Name, Presence};
use session_core::Status;

use crate::activity::rest::{Rested, has_no_status};
use crate::addressing::target::Target;
use crate::context::Context;
use crate::failure::Result;
use crate::hosts::calls::{self, Call};
use crate::hosts::requests::{Found, Request, Rest};
use crate::hosts::roster::remember_found;
use crate::observer::Warning;
use crate::reachability::Reach;
use crate::turn_end::TurnEndMark;

const ASK_EVERY: Duration = Duration::from_millis(500);

/// Polls another host for one session's status. [`FarProbe::look`] never blocks on the answer, because a watcher calls
/// it between deliveries.
pub struct FarProbe {
    context: Context,
    host: Host,
    /// The session to ask about: an id, or a name without its `@`.
    session: Endpoint,
    /// The id that `session` stood for in the host's last answer.
    holder: Option<Endpoint>,
    /// The last holder of the name, once the name no longer resolves. The host is asked about this session once more,
    /// because the session may have a turn end to report.
    former_holder: Option<Endpoint>,
    call: Option<Call>,
    asked_at: Option<Instant>,
    /// The host's last answer. `None` while the host is down, or while mail for the session has not reached the host.
    latest: Option<Rest>,
    /// Why the last request to the host failed. This is kept so that a repeated error gives only one warning.
    complaint: Option<String>,
    /// The last turn end that was reported to the watching session.
    pub told: Option<TurnEndMark>,
}

impl FarProbe {
    pub fn new(context: &Context, host: Host, session: Endpoint) -> FarProbe {
        FarProbe {
            context: context.clone(),
            host,
            session,
            holder: None,
            former_holder: None,
            call: None,
            asked_at: None,
            latest: None,
            complaint: None,
            told: None,
        }
    }

    fn request(&self) -> Request {
        Request::Rest { query: self.former_holder.as_ref().unwrap_or(&self.session).to_string(), told: self.told }
    }

    pub fn status(&self) -> Status {
        self.latest.as_ref().map(|rest| rest.status).unwrap_or_default()
    }

    /// The id of the session that the host's last answer was about.
    pub fn present_id(&self) -> Option<Endpoint> {
        self.host.stand_in(&self.latest.as_ref()?.id).ok()
    }

    pub fn rested(&self) -> Option<Rested> {
        let rest = self.latest.as_ref().filter(|rest| rest.has_rested)?;
        Some(Rested {
            id: self.present_id()?,
            status: rest.status,
            unshown: rest.unshown,
            turn_end: rest.turn_end.clone(),
        })
    }

    pub fn is_echo(&self) -> bool {
        self.latest.as_ref().is_some_and(|rest| rest.is_echo)
    }

    pub fn look(&mut self, mailbox: &Mailbox) -> Result<()> {
        if let Some(outcome) = self.call.as_ref().and_then(Call::outcome) {
            self.take_in(outcome.map_err(|error| error.into_failure(&self.host)));
        }
        if self.call.is_some() || self.asked_at.is_some_and(|at| at.elapsed() < ASK_EVERY) {
            return Ok(());
        }
        self.asked_at = Some(Instant::now());
        if self.has_mail_on_its_way(mailbox)? {
            self.latest = None;
        } else {
            match Call::make(&self.context, &self.host, &self.request()) {
                Ok(call) => self.call = Some(call),
                Err(failure) => self.take_in(Err(failure)),
            }
        }
        Ok(())
    }

    fn take_in(&mut self, outcome: Result<Rest>) {
        let complaint = outcome.as_ref().err().map(|failure| failure.message.clone());
        let is_news = complaint != self.complaint;
        self.complaint = complaint;
        self.call = None;
        let holder = match &outcome {
            Ok(rest) if self.former_holder.is_none() => Some(rest.id.clone()),
            _ => None,
        };
        let earlier_holder = std::mem::replace(&mut self.holder, holder);
        self.former_holder = if outcome.is_err() { earlier_holder } else { None };
        self.latest = match outcome {
            Ok(rest) => Some(rest),
            Err(failure) => {
                if is_news {
                    self.context.warn(Warning::Recovered(failure));
                }
                None
            }
        };
    }

    /// As [`FarProbe::look`], but waits for the answer.
    pub fn look_now(&mut self) -> Result<()> {
        let reply = calls::call(&self.context, &self.host, &self.request());
        self.latest = Some(reply.map_err(|error| error.into_failure(&self.host))?);
        Ok(())
    }

    /// Whether the outbox has mail that would wake the session, and that the host has not stored yet. The host's answer
    /// about the session cannot take such mail into account.
    pub fn has_mail_on_its_way(&self, mailbox: &Mailbox) -> Result<bool> {
        let is_on_its_way = |message: &Message| {
            let route = message.envelope.far.as_ref();
            message.wakes()
                && message.status.far.stored.is_none()
                && route.is_some_and(|route| {
                    route.to == self.session
                        || route.name.as_ref().is_some_and(|name| name.as_str() == self.session.as_str())
                })
        };
        Ok(mailbox.for_session(&self.host.outbox()).inbox().pending()?.iter().any(is_on_its_way))
    }
}

/// The session that `query` names on `host`. Fails if the host does not let this machine follow the session's status,
/// or does not know the status.
pub fn target(context: &Context, host: &Host, query: &str) -> Result<Target> {
    let request = Request::Rest { query: query.to_owned(), told: None };
    let rest: Rest = calls::call(context, host, &request).map_err(|error| error.into_failure(host))?;
    let name = query.strip_prefix('@').and_then(|name| Name::typed(name).ok());
    let holder =
        Found { name: name.clone(), reach: Reach::NextTurn, ..Found::unreached(rest.id.clone(), Presence::Absent) };
    remember_found(&context.create_mailbox()?, host, &[holder]);
    let target = Target { name, ..Target::of(host.stand_in(&rest.id)?) };
    if rest.has_rested && rest.turn_end.is_none() { Err(has_no_status(&target)) } else { Ok(target) }
}
