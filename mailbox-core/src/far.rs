//! Mail to another host. A message stays in the host's outbox, and the message's record mirrors what the host reports.

use serde::{Deserialize, Serialize};

use crate::{
    Draft, Endpoint, HoldReason, Host, Mailbox, Manner, Message, MessageStatus, Name, Push, RecordEvent, Result, Sent,
    State,
};

/// The recipient of a message in an outbox, as the other host spells the recipient.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FarRoute {
    pub to: Endpoint,
    /// The `@name` on the other host that the message was addressed to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
    /// Whether the message counts as the answer to the question that the envelope's `re` names.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub answers: bool,
    /// The recipient's ids from before `/clear`. Only the send needs them, to look up keys, so they are not stored.
    #[serde(skip)]
    pub former_ids: FormerIds,
}

/// The ids that a far session had before `/clear`. An earlier send may have used a key under any of these ids.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FormerIds {
    pub all: Vec<Endpoint>,
    /// The former id that the sender addressed, if the sender used one.
    pub addressed: Option<Endpoint>,
}

impl FarRoute {
    /// The keys to store for one send: one for the id that was addressed, one for the session's present id, and one for
    /// the name, which applies to later holders of the name too.
    fn keys(&self, key: &str) -> Vec<String> {
        let ids = self.former_ids.addressed.iter().chain([&self.to]).map(|id| key_for(id, key));
        ids.chain(self.name.iter().map(|name| key_for(format_args!("@{name}"), key))).collect()
    }
}

fn key_for(address: impl std::fmt::Display, key: &str) -> String {
    format!("{address} {key}")
}

/// What a sender asks another host to do with a message that has already been offered to that host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recall {
    IfUnshown,
    /// Cancel the message. If the message may have been shown already, stop keeping it instead.
    OrAbandon,
}

/// A message's state, as the receiving host reports it to the sending host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub state: State,
    pub revision: u32,
    /// Whether the message's state is final.
    pub is_final: bool,
    /// Whether the message is final only because the receiving host has stopped keeping it.
    pub is_abandoned: bool,
    /// Whether a reader may have been shown the message, so that the message cannot be withdrawn.
    pub is_exposed: bool,
    pub has_lost_text: bool,
    pub preview_seen: bool,
    pub hold_reason: HoldReason,
    /// The session that has the message now, if the message has moved.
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

    /// The report for a message that was never stored, and never will be.
    pub fn never_taken(state: State) -> Report {
        Report { state, is_final: true, ..Report::default() }
    }

    /// The report for a message that is gone, and may have been shown.
    pub fn unknown_end() -> Report {
        Report { state: State::Unconfirmed, is_final: true, ..Report::default() }
    }

    fn is_withdrawn(&self) -> bool {
        matches!(self.state, State::Cancelled | State::Expired | State::Refused)
    }
}

/// The extra status of a message in an outbox: what the receiving host has said, and what the sender has asked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FarStatus {
    /// The revision (a count of the message's changes) in the receiving host's last report. `None` while that host is
    /// not known to have the message.
    pub stored: Option<u32>,
    /// Whether the receiving host has ever reported on the message.
    pub was_stored: bool,
    /// Whether the receiving host has said that a reader may have been shown the message.
    pub is_exposed: bool,
    /// Whether the receiving host has said that the message's text cannot be read.
    pub(crate) has_lost_text: bool,
    pub recall: Option<Recall>,
    /// The receiving host's name for this machine. Set if the host turned the message away because
    /// this machine's level there is too low.
    pub called: Option<Host>,
    with: Option<Endpoint>,
}

impl FarStatus {
    /// Whether `report` is final, or newer than the last report that was applied. A link may repeat
    /// and reorder reports.
    pub fn is_news(&self, report: &Report) -> bool {
        report.is_final || (self.stored, self.is_exposed) < (Some(report.revision), report.is_exposed)
    }
}

impl MessageStatus {
    pub(crate) fn mirror(&mut self, report: &Report) {
        self.state = report.state;
        self.preview_seen = report.preview_seen;
        self.hold_reason = report.hold_reason;
        self.far.stored = Some(report.revision);
        self.far.was_stored = true;
        self.far.is_exposed = report.is_exposed;
        self.far.has_lost_text = report.has_lost_text;
        self.far.with = report.with.clone().or(self.far.with.take());
        self.push =
            Some(Push { receipts: !report.is_final || report.is_abandoned, ..Push::anonymous(Manner::Watcher) });
        self.abandoned = report.is_final && !self.is_final();
        if report.is_withdrawn() {
            self.exposures = 0;
            self.text_exposures = 0;
            self.whole_exposures = 0;
        }
    }
}

impl Message {
    /// The session that the message is for. For a message in an outbox, this is the far session, and not the outbox.
    pub fn recipient(&self) -> Endpoint {
        let far = self.envelope.far.as_ref().zip(self.envelope.to.outbox_of());
        far.and_then(|(route, host)| host.stand_in(self.status.far.with.as_ref().unwrap_or(&route.to)).ok())
            .unwrap_or_else(|| self.envelope.to.clone())
    }

    /// Whether the message may have reached another host, so that only the other host can withdraw the message.
    ///
    /// The record of an offer is not synced, so any message from before the last boot may have been offered.
    pub fn may_have_left(&self) -> bool {
        self.envelope.far.is_some() && (self.status.exposures > 0 || (self.predates_boot() && !self.is_held_here()))
    }

    /// Whether the message is for another host, and this machine holds the message back. The release of such a hold is
    /// synced, so a message that is still held cannot have left.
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
        draft.envelope.to = host.outbox();
        draft.envelope.far = Some(route);
        let outbox = self.for_session(&host.outbox());
        let sent = outbox.intake().store(Draft { key: keys.first().map(String::as_str), ..draft })?;
        // The message is already sent, so a failure to store the other keys is ignored. The cost is only that a retry
        // to another address, or to a name that has moved, sends the message again.
        let _ = keys.iter().skip(1).try_for_each(|alias| outbox.keys().add(alias, &sent.message.envelope));
        Ok(sent)
    }

    /// The message that was sent under `key` to `route` on `host`, if any.
    pub fn sent_far_under(&self, host: &Host, route: &FarRoute, key: &str) -> Result<Option<Message>> {
        let outbox = self.for_session(&host.outbox());
        let mut keys = route.keys(key).into_iter().rev().chain(route.former_ids.all.iter().map(|id| key_for(id, key)));
        keys.find_map(|key| outbox.keys().sent_under(&key, None).transpose()).transpose()
    }

    /// Makes the link ask the other host to withdraw a message, if the message may have left this machine. The other
    /// host's report then gives the outcome.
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
