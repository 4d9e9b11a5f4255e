//! Mail goes only to the recipient that was named, and only when its policy allows.

use super::super::history::{
    Address, History, Life, Naming, Outcome, Party, Policy, Sending, Session, Showing, Span, UNATTENDED, Via,
};
use super::Complaint;

pub fn only_the_recipient_is_shown(history: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let check = |life: &Life<'_>| {
        let is_entitled = |showing: &Showing| {
            let window = life.sending.span.through(showing.span);
            may_be_recipient(history, showing.viewer.party, life.sending, window)
                && !matches!(&life.sending.to, Address::Id(named) if !may_lead(history, &named.id, &showing.viewer, window))
        };
        let stray = life.showings.iter().find(|showing| !is_entitled(showing))?;
        Some(Complaint::about(life, stray.span, format!("it was shown to {}", stray.viewer.id)))
    };
    lives.iter().filter_map(check).collect()
}

/// Whether the address of `sending` may have been `party`'s at some moment of `window`.
pub fn may_be_recipient(history: &History, party: Party, sending: &Sending, window: Span) -> bool {
    match sending.to {
        Address::Id(ref session) => session.party == party,
        Address::Name(name) => {
            let namings = || history.namings.iter().filter(move |naming| naming.name == name);
            let was_replaced = |own: &Naming| {
                namings().any(|next| {
                    next.outcome == Outcome::Done && own.span.precedes(next.span) && next.span.precedes(window)
                })
            };
            namings().any(|own| own.taker == party && !window.precedes(own.span) && !was_replaced(own))
        }
    }
}

/// Whether mail for the session `id` may have been forwarded to `viewer` within `window`.
///
/// `/clear` starts the forwarding of an id, and resuming that id ends it.
fn may_lead(history: &History, id: &str, viewer: &Session, window: Span) -> bool {
    let mut clears = history.switches.iter().filter(|switch| !switch.resumed && switch.from == id);
    id == viewer.id
        || clears.any(|clear| {
            let mut resumes = history.switches.iter().filter(|switch| switch.resumed && switch.to == id);
            let had_ended = resumes.any(|resume| clear.span.precedes(resume.span) && resume.span.precedes(window));
            !window.precedes(clear.span) && !had_ended && may_lead(history, &clear.to, viewer, window)
        })
}

/// Mail that no channel has had goes with its name. Only an unlabelled first showing proves that none had.
pub fn mail_moves_with_its_name(history: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let check = |life: &Life<'_>| {
        let Address::Name(name) = life.sending.to else { return None };
        let first = life.showings.first().filter(|first| !first.labelled && life.sending.span.precedes(first.span))?;
        let window = life.sending.span.through(first.span);
        let namings: Vec<_> =
            history.namings.iter().filter(|one| one.name == name && one.span.overlaps(window)).collect();
        let is_plain_move = |one: &&Naming| one.outcome == Outcome::Done && one.taker != first.viewer.party;
        // Of two moves that overlap, either may have come last.
        let may_be_undone = |one: &Naming| {
            let mut to_viewer =
                history.namings.iter().filter(|own| own.name == name && own.taker == first.viewer.party);
            to_viewer.any(|own| own.span.overlaps(one.span))
        };
        let has_moved = namings.iter().all(is_plain_move)
            && namings.iter().any(|one| one.span.precedes(first.span) && !may_be_undone(one));
        // Neither a digest nor, for `show`, a preview that nobody read leaves a label.
        let may_have_been_pushed = first.via == Via::Show || history.may_have_digest(first.viewer.party, window);
        // A name that has been released has no holder to move its mail to.
        let has_moved = has_moved && !history.releases.iter().any(|release| release.overlaps(window));
        (has_moved && !may_have_been_pushed && life.sending.outcome == Outcome::Done)
            .then(|| Complaint::about(life, first.span, format!("@{name} had left {}", first.viewer.id)))
    };
    lives.iter().filter_map(check).collect()
}

/// Under `hold` or `refuse`, an agent is shown no mail that is new to it or that was reported held.
pub fn the_policy_withholds(history: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let is_closed = |span| history.is_closed(span);
    let check = |life: &Life<'_>| {
        let is_forbidden = |showing: &Showing| {
            // The command judged the message after both had come into being.
            let judged = Span { start: showing.span.start.max(life.sending.span.start), end: showing.span.end };
            let is_new = !showing.labelled && life.showings.iter().all(|other| other.whole == showing.whole);
            let is_held = life.reports.iter().any(|report| {
                report.state == "held" && report.span.precedes(showing.span) && is_closed(report.span.through(judged))
            });
            let is_history = showing.labelled && matches!(showing.via, Via::Show | Via::Log | Via::Answer);
            is_closed(judged) && (is_new || is_closed(life.sending.span.through(judged)) || (is_held && !is_history))
        };
        let mut to_agents = life.showings.iter().filter(|showing| matches!(showing.viewer.party, Party::Agent(_)));
        let forbidden = to_agents.find(|showing| is_forbidden(showing))?;
        Some(Complaint::about(
            life,
            forbidden.span,
            format!("{:?} printed it while the policy stopped mail", forbidden.via),
        ))
    };
    lives.iter().filter_map(check).collect()
}

/// Unless its user accepts that, an unattended session is shown no mail from one that prompts, but for answers.
pub fn prompting_sessions_drive_no_unattended_one(history: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let check = |life: &Life<'_>| {
        let (sending, first) = (life.sending, life.showings.first()?);
        let is_confined =
            sending.from.as_ref().is_none_or(|from| matches!(from.party, Party::Agent(_)) && from.party != UNATTENDED);
        let judged = Span { start: first.span.start.max(sending.span.start), end: first.span.end };
        // A label may mean that it was let in earlier, for a reader that left.
        let judged = if first.labelled { sending.span.through(judged) } else { judged };
        let is_forbidden = first.viewer.party == UNATTENDED
            && sending.re.is_none()
            && !history.crosses_link(sending, UNATTENDED)
            && !history.may_have_policy(Policy::Accept, judged);
        (is_confined && is_forbidden).then(|| Complaint::about(life, first.span, format!("{:?} printed it", first.via)))
    };
    lives.iter().filter_map(check).collect()
}

/// A command must not judge mail by a policy that had ended before the mail was sent.
pub fn only_the_policy_refuses(history: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let check = |life: &Life<'_>| {
        let report = life.reports.iter().find(|report| report.state == "refused")?;
        (!history.may_have_policy(Policy::Refuse, life.sending.span.through(report.span)))
            .then(|| Complaint::about(life, report.span, "the policy has not been refuse since it was sent"))
    };
    lives.iter().filter_map(check).collect()
}
