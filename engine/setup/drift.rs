//! Finds channels whose mail has stopped getting receipts, as happens after a client changes its formats.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mailbox_core::internal::{Endpoint, Message};
use mailbox_core::text::one_line;
use mailbox_core::time::{Millis, distance};
use mailbox_core::{Mailbox, State};
use session_core::Agent;

use crate::failure::Result;
use crate::findings::Findings;
use crate::wording::count;

/// A channel is judged by this many of its latest messages that were seen or given up on.
const LATEST: usize = 3;
const RECENT: Duration = Duration::from_secs(7 * 86_400);

#[derive(Default)]
pub(super) struct Drift {
    /// Each agent's sessions, by the agent's title.
    sessions: BTreeMap<&'static str, Vec<Endpoint>>,
    /// The agents that have unconfirmed mail. Only these agents' mail history is read.
    suspects: BTreeSet<&'static str>,
}

impl Drift {
    pub fn add(&mut self, agent: Agent, session: &Endpoint, pending: &[Message]) {
        self.sessions.entry(agent.title()).or_default().push(session.clone());
        if pending.iter().any(|message| message.status.state == State::Unconfirmed) {
            self.suspects.insert(agent.title());
        }
    }

    pub fn report(&self, findings: &mut Findings, mailbox: &Mailbox) -> Result<()> {
        for (agent, sessions) in self.sessions.iter().filter(|(agent, _)| self.suspects.contains(*agent)) {
            let mut channels: BTreeMap<String, Vec<(Millis, State)>> = BTreeMap::new();
            let mut note = |message: Message| {
                let Some(channel) = channel_of(&message) else { return };
                let latest = channels.entry(channel).or_default();
                latest.push((message.envelope.sent_at, message.status.state));
                latest.sort_by_key(|&(sent_at, _)| std::cmp::Reverse(sent_at));
                latest.truncate(LATEST);
            };
            for session in sessions {
                mailbox.for_session(session).inbox().visit_history(|_| true, &mut note)?;
            }
            channels.retain(|_, latest| latest.iter().all(|&(_, state)| state == State::Unconfirmed));
            for (channel, latest) in channels {
                let what = format!(
                    "{agent}: all recent mail on the {channel} channel ended unconfirmed (the last {})",
                    count(latest.len(), "message")
                );
                let fix = "the client may have changed. Update ccmail, go back to the tested version, or arm another way with the arm-inbox skill. Until then, sessions read their mail with: ccmail inbox";
                if latest.len() < LATEST { findings.note(what, fix) } else { findings.fault(what, fix) }
            }
        }
        Ok(())
    }
}

/// The channel over which a recent message was pushed, if the message's outcome shows whether that channel works.
fn channel_of(message: &Message) -> Option<String> {
    let status = &message.status;
    // Mail also ends unconfirmed when its deadline passes or its sender abandons it. Neither is the channel's fault.
    let has_failed = status.state == State::Unconfirmed && !status.abandoned && !message.is_overdue();
    if !(has_failed || matches!(status.state, State::Seen | State::Answered))
        || distance(message.envelope.sent_at) > RECENT
    {
        return None;
    }
    let pushed_on = status.push.as_ref().and_then(|push| push.channel.as_deref());
    pushed_on.or((status.was_announced()).then_some("notice")).map(|channel| one_line(channel, 40))
}
