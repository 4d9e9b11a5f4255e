//! Mail to another host. It stays in that host's outbox, whose records mirror what the host reports.

use serde::{Deserialize, Serialize};

use crate::{
    Draft, Endpoint, HoldReason, Host, Mailbox, Manner, Message, MessageStatus, Name, Push, RecordEvent, Result, Sent,
    State,
};

/// Whom a message in an outbox is for, in that host's terms.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FarRoute {
    pub to: Endpoint,
    /// The `@name` there that it was addressed to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
    /// Whether its sender is one who can answer the message that it names with `re`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub answers: bool,
    /// Only the send needs these.
    #[serde(skip)]
    pub former_ids: FormerIds,
}

/// The ids that a far session had before `/clear`, under which a key may have been used for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FormerIds {
    pub all: Vec<Endpoint>,
    /// The one that the sender addressed.
    pub addressed: Option<Endpoint>,
}

impl FarRoute {
    /// A key counts for the id that was addressed, for the session, and for the name, whoever holds that later.
    fn keys(&self, key: &str) -> Vec<String> {
        let ids = self.former_ids.addressed.iter().chain([&self.to]).map(|id| key_for(id, key));
        ids.chain(self.name.iter().map(|name| key_for(format_args!("@{name}"), key))).collect()
    }
}

fn key_for(address: impl std::fmt::Display, key: &str) -> String {
    format!("{address} {key}")
}

/// What a sender wants of a message that has been offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recall {
    IfUnshown,
    /// If it is too late for that, it is no longer to be kept.
    OrAbandon,
}

/// A message's state, as the host that has it tells the host that sent it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub state: State,
    pub revision: u32,
    /// Whether nothing more will become of it.
    pub is_final: bool,
    /// Whether it is final only because it is no longer kept.
    pub is_abandoned: bool,
    /// Whether a reader may have had it, so that it cannot be withdrawn.
    pub is_exposed: bool,
    pub has_lost_text: bool,
    pub preview_seen: bool,
    pub hold_reason: HoldReason,
    /// The session that has it, if it has moved.
    pub with: Option<Endpoint>,
}

impl Report {
    pub fn of(message: &Message) -> Report {
        let (status, envelope) = (&message.status, &message.envelope);
        if status.pruned {
            return Report::unknown_end();
        }
        let report = Report {
            state: status.state,
            revision: status.revision,
            is_final: status.is_final() && status.moved_to.is_none(),
            is_abandoned: status.abandoned,
            is_exposed: status.exposures > 0,
            has_lost_text: status.has_lost_text(),
            preview_seen: status.preview_seen,
            hold_reason: status.hold_reason,
            with: envelope.formerly_to.is_some().then(|| envelope.to.clone()),
        };
        if envelope.maybe_shown && report.is_withdrawn() { Report::unknown_end() } else { report }
    }

    /// For a message that was never stored, and never will be.
    pub fn never_taken(state: State) -> Report {
        Report { state, is_final: true, ..Report::default() }
    }

    /// For a message that is gone, and may have been shown.
    pub fn unknown_end() -> Report {
        Report { state: State::Unconfirmed, is_final: true, ..Report::default() }
    }

    fn is_withdrawn(&self) -> bool {
        matches!(self.state, State::Cancelled | State::Expired | State::Refused)
    }
}

/// What the record of a message in an outbox adds to its state.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FarStatus {
    /// The revision last reported, while the far host has it.
    pub stored: Option<u32>,
    /// Whether that host has ever had it.
    pub was_stored: bool,
    /// Whether that host has said that a reader may have had it.
    pub is_exposed: bool,
    /// Whether that host has said that it cannot read the text.
    pub(crate) has_lost_text: bool,
    pub recall: Option<Recall>,
    /// What that host calls this one, if it has barred the message.
    pub called: Option<Host>,
    with: Option<Endpoint>,
}

impl FarStatus {
    /// A carrier may repeat and reorder reports.
    pub fn is_news(&self, report: &Report) -> bool {
        report.is_final || (self.stored, self.is_exposed) < (Some(report.revision), report.is_exposed)
    }
}

impl MessageStatus {
    pub(crate) fn mirror(&mut self, report: &Report) {
        (self.state, self.preview_seen, self.hold_reason) = (report.state, report.preview_seen, report.hold_reason);
        (self.far.stored, self.far.was_stored, self.far.is_exposed) = (Some(report.revision), true, report.is_exposed);
        self.far.has_lost_text = report.has_lost_text;
        self.far.with = report.with.clone().or(self.far.with.take());
        self.push =
            Some(Push { receipts: !report.is_final || report.is_abandoned, ..Push::anonymous(Manner::Watcher) });
        self.abandoned = report.is_final && !self.is_final();
        if report.is_withdrawn() {
            (self.exposures, self.text_exposures, self.whole_exposures) = (0, 0, 0);
        }
    }
}

impl Message {
    /// The session that it is for. On another host, that is its stand-in.
    pub fn recipient(&self) -> Endpoint {
        let far = self.envelope.far.as_ref().zip(self.envelope.to.outbox_of());
        far.and_then(|(route, host)| host.stand_in(self.status.far.with.as_ref().unwrap_or(&route.to)).ok())
            .unwrap_or_else(|| self.envelope.to.clone())
    }

    /// Whether another host may have it, so that only that host can withdraw it.
    ///
    /// An offer is not synced, so power loss may have erased it.
    pub fn may_have_left(&self) -> bool {
        self.envelope.far.is_some() && (self.status.exposures > 0 || (self.predates_boot() && !self.is_held_here()))
    }

    /// Whether it is for another host, and this machine does not let it leave. The end of that hold is synced.
    pub fn is_held_here(&self) -> bool {
        self.envelope.far.is_some() && self.status.state == State::Held && self.status.exposures == 0
    }
}

#[doc(hidden)]
impl Mailbox {
    pub(crate) fn send_far(&self, host: &Host, to: Endpoint, mut draft: Draft<'_>) -> Result<Sent> {
        let (answers, former_ids) =
            draft.envelope.far.take().map(|route| (route.answers, route.former_ids)).unwrap_or_default();
        let route = FarRoute { to, name: draft.envelope.name.take(), answers, former_ids };
        if let Some(earlier) = draft.key.map(|key| self.sent_far_under(host, &route, key)).transpose()?.flatten() {
            self.for_session(&host.outbox()).intake().sync_lines()?;
            return Ok(Sent { message: earlier, repeated: true });
        }
        let keys = draft.key.map(|key| route.keys(key)).unwrap_or_default();
        (draft.envelope.to, draft.envelope.far) = (host.outbox(), Some(route));
        let outbox = self.for_session(&host.outbox());
        let sent = outbox.intake().store(Draft { key: keys.first().map(String::as_str), ..draft })?;
        // The message is sent by now. Without this, only a retry to another address, or to a moved name, sends it again.
        let _ = keys.iter().skip(1).try_for_each(|alias| outbox.keys().add(alias, &sent.message.envelope));
        Ok(sent)
    }

    /// The message that was sent under `key` to `route` on `host`, if there is one.
    pub fn sent_far_under(&self, host: &Host, route: &FarRoute, key: &str) -> Result<Option<Message>> {
        let outbox = self.for_session(&host.outbox());
        let mut keys = route.keys(key).into_iter().rev().chain(route.former_ids.all.iter().map(|id| key_for(id, key)));
        keys.find_map(|key| outbox.keys().sent_under(&key, None).transpose()).transpose()
    }

    /// Has the link ask for a message back, if it may have left. The far host's report then gives the outcome.
    pub fn recall(&self, message: &mut Message, recall: Recall) -> Result<()> {
        if message.may_have_left() && !message.status.is_final() {
            let outbox = self.for_session(&message.envelope.to);
            outbox.records().note_departure(message)?;
            outbox.records().append_durably(message, RecordEvent::Recalled { recall })?;
        }
        self.tell_link_of(message);
        Ok(())
    }
}
