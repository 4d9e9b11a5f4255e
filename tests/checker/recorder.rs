//! Builds the history from many threads, and tells later operations which messages there are.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};

use super::generator::Pick;
use super::history::{History, Notice, Party, Report, Sending, Session, Showing, Span, Tick, Token, Via};
use super::output::{Item, Printed, State};

#[derive(Default)]
pub struct Recorder {
    ticks: AtomicU64,
    tokens: AtomicU32,
    history: Mutex<History>,
    ids: Mutex<Ids>,
    /// A state can be listed before any command has said which body its id belongs to.
    states: Mutex<Vec<(Span, usize, State)>>,
}

#[derive(Default)]
struct Ids {
    tokens: HashMap<String, Token>,
    in_order: Vec<String>,
}

/// A message that an operation can name.
pub struct Known {
    pub id: String,
    pub sending: Sending,
}

impl Recorder {
    pub fn tick(&self) -> Tick {
        self.ticks.fetch_add(1, Ordering::SeqCst)
    }

    /// The span from `start` until now.
    pub fn since(&self, start: Tick) -> Span {
        Span { start, end: self.tick() }
    }

    pub fn new_token(&self) -> Token {
        self.tokens.fetch_add(1, Ordering::SeqCst)
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    /// Notes that a fault of this kind has struck, if it `has`.
    pub fn struck(&self, kind: &str, has: bool) {
        self.history().faults.extend(has.then(|| kind.to_owned()));
    }

    pub fn identify(&self, id: &str, token: Token) {
        let mut ids = self.ids.lock().unwrap();
        if ids.tokens.insert(id.to_owned(), token).is_none() {
            ids.in_order.push(id.to_owned());
        }
    }

    pub fn token_of(&self, id: &str) -> Option<Token> {
        self.ids.lock().unwrap().tokens.get(id).copied()
    }

    /// Notes the ids and states that a command on machine `site` printed, whoever it printed them to.
    pub fn observe(&self, span: Span, site: usize, items: &[Item]) {
        for printed in items.iter().filter_map(|item| item.printed.as_ref()) {
            self.identify(&printed.id, printed.token);
        }
        self.states.lock().unwrap().extend(items.iter().filter_map(|item| Some((span, site, item.state.clone()?))));
    }

    /// Notes a body that the process started at `start` has printed to a recipient. Call it in the order of the output.
    pub fn shown(&self, start: Tick, viewer: Session, via: Via, printed: &Printed) {
        let Printed { token: message, whole, labelled, .. } = *printed;
        self.identify(&printed.id, message);
        let files = printed.read_files();
        let span = self.since(start);
        self.history().showings.push(Showing { span, message, viewer, via, whole, labelled, files });
    }

    /// Notes a message from ccmail itself that the process started at `start` has printed.
    pub fn noticed(&self, start: Tick, viewer: Party) {
        let span = self.since(start);
        self.history().notices.push(Notice { span, viewer });
    }

    /// One of the messages whose id is known, whose send has ended, and that is `wanted`.
    pub fn pick(&self, pick: Pick, wanted: impl Fn(&Sending, &History) -> bool) -> Option<Known> {
        let (ids, history) = (self.ids.lock().unwrap(), self.history());
        let with_sending = |id| Some((id, history.sendings.iter().rfind(|one| one.message == ids.tokens[id])?));
        let recent = &ids.in_order[ids.in_order.len().saturating_sub(100)..];
        let (id, sending) =
            pick.among(recent.iter().filter_map(with_sending).filter(|(_, one)| wanted(one, &history)))?;
        Some(Known { id: id.clone(), sending: sending.clone() })
    }

    pub fn finish(self) -> History {
        let (mut history, ids) = (self.history.into_inner().unwrap(), self.ids.into_inner().unwrap());
        let site_of = |sending: &Sending| Some((sending.message, sending.from.as_ref()?.party.site()));
        let origins: HashMap<Token, usize> = history.sendings.iter().filter_map(site_of).collect();
        for (span, site, State { id, state, is_final, .. }) in self.states.into_inner().unwrap() {
            // The promises are to the sender, whose machine learns of each change later than the recipient's.
            let token = ids.tokens.get(&id).filter(|token| !history.has_link || origins.get(token) == Some(&site));
            history.reports.extend(token.map(|&message| Report { span, message, state, is_final }));
        }
        history
    }
}
