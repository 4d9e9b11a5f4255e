//! What happens with no command typed: mail moves, a watch tells, and the bell rings.

use super::super::history::{Duty, History, Life};
use super::Complaint;

fn omissions(history: &History, duty: Duty) -> Vec<Complaint> {
    let of_duty = history.omissions.iter().filter(|omission| omission.duty == duty);
    of_duty
        .map(|one| Complaint { messages: Vec::from_iter(one.message), at: one.span, detail: one.detail.clone() })
        .collect()
}

pub fn mail_keeps_moving(history: &History, _: &[Life<'_>]) -> Vec<Complaint> {
    omissions(history, Duty::Deliver)
}

pub fn a_watch_tells(history: &History, _: &[Life<'_>]) -> Vec<Complaint> {
    omissions(history, Duty::TellOfHalt)
}

pub fn mail_to_the_person_rings_once(history: &History, lives: &[Life<'_>]) -> Vec<Complaint> {
    let check = |life: &Life<'_>| {
        let rings = history.rings.iter().filter(|&&message| message == life.sending.message).count();
        let allowed = usize::from(!life.sending.quiet);
        (rings > allowed).then(|| Complaint::about(life, life.sending.span, format!("it rang {rings} times")))
    };
    lives.iter().filter_map(check).chain(omissions(history, Duty::Ring)).collect()
}
