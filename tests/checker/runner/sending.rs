//! The operations of a sender.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use base64::Engine;

use super::super::generator::{Extras, Hearing, Letter, PARTIES, Pick, Replier, Target};
use super::super::history::{Address, Cancel, Ending, HUMAN, History, Outcome, Party, Recall, Sending, Session, Via};
use super::super::machine::Appetite;
use super::super::output::{State, attachment, body, broadcast_body, token_of_copy};
use super::super::recorder::Known;
use super::{Actor, Fault, Ran, Runner, flag};

/// How long `--ask` and `--wait` go on, in seconds. Other steps run meanwhile, and some of them reply.
const AWAIT_TIMEOUT: &str = "0.1";

impl Runner<'_> {
    pub(super) fn send(&self, letter: &Letter, hearing: Hearing, fault: Fault<'_>) {
        let by_id = |session: Session| (session.id.clone(), Address::Id(session));
        let to = match letter.to {
            Target::Current(HUMAN) => ("@human".to_owned(), Address::Id(self.session_of(HUMAN))),
            Target::Current(party) => by_id(self.session_of(party)),
            Target::Earlier(agent, pick) => {
                let id = pick.among(self.client(agent).sessions.iter()).unwrap().clone();
                by_id(Session { party: Party::Agent(agent), id })
            }
            Target::Name(name) => (format!("@{name}"), Address::Name(name)),
            Target::BareName(name) => (name.to_owned(), Address::Name(name)),
        };
        self.post(letter, to, None, hearing, fault);
    }

    /// Only its output says who the recipients were, so `fault` must not end it.
    pub(super) fn broadcast(&self, from: Party, fault: Fault<'_>) {
        let (actor, broadcast) = (self.act_as(from), self.recorder.new_token());
        let (mut command, line) =
            self.command(Some(&actor), &format!("ccsend @all --json --force {}", actor.flag()), fault);
        command.arg(broadcast_body(broadcast));
        let ran = self.execute((command, line), Appetite::All);
        for State { id, to, .. } in ran.items.iter().filter_map(|item| item.state.as_ref()) {
            let is_to = |party: &Party| match *party {
                Party::Agent(agent) => self.client(agent).sessions.contains(to),
                Party::Script(own) => own == to,
            };
            let (message, party) = (token_of_copy(id), PARTIES.into_iter().find(is_to).unwrap());
            self.recorder.identify(id, message);
            let (from, to) = (Some(actor.session.clone()), Address::Id(Session { party, id: to.clone() }));
            let sending = Sending::plain(ran.span, message, from, to);
            self.recorder.history().sendings.push(Sending { broadcast: Some(broadcast), ..sending });
        }
    }

    pub(super) fn cancel_all(&self, copy: Pick, fault: Fault<'_>) {
        let Some(Known { id, sending }) = self.recorder.pick(copy, |one, _| one.broadcast.is_some()) else { return };
        let ran = self.run(None, &format!("ccmail cancel {id} --all --json"), fault);
        let (span, history) = (ran.span, &mut *self.recorder.history());
        // The last copies of that broadcast may not be in the history yet.
        let ids = ran.items.iter().filter_map(|item| Some(token_of_copy(&item.state.as_ref()?.id)));
        let copies = history.sendings.iter().filter(|one| one.broadcast == sending.broadcast).map(|one| one.message);
        history.cancels.extend(copies.chain(ids).map(|message| Cancel { span, message, forced: false }));
        if ran.ending == Ending::Exited(0) {
            history.recalls.extend(sending.broadcast.map(|broadcast| Recall { span, broadcast }));
        }
    }

    pub(super) fn reply(&self, question: Pick, replier: Replier, extras: Extras, fault: Fault<'_>) {
        let viewer = |sending: &Sending, history: &History| {
            history.showings.iter().rfind(|showing| showing.message == sending.message).map(|one| one.viewer.party)
        };
        let can_be_answered = |sending: &Sending, history: &History| {
            let Some(asker) = &sending.from else { return false };
            match replier {
                Replier::ThirdParty(_) => true,
                Replier::Human => sending.is_to(HUMAN) && asker.party != HUMAN && viewer(sending, history).is_some(),
                Replier::Recipient | Replier::RecipientTo(_) => viewer(sending, history).is_some(),
            }
        };
        let Some(question) = self.recorder.pick(question, can_be_answered) else { return };
        let asker = question.sending.from.clone().unwrap();
        let recipient = viewer(&question.sending, &self.recorder.history());
        let (from, to) = match replier {
            Replier::Recipient => (recipient.unwrap(), asker),
            Replier::RecipientTo(other) => (recipient.unwrap(), self.session_of(other)),
            Replier::ThirdParty(party) => (party, asker),
            Replier::Human => (HUMAN, asker),
        };
        let (target, force) = (Target::Current(to.party), !matches!(replier, Replier::Human));
        let letter = Letter { from, to: target, long: false, force, ttl_ms: None, key: None, awaits: None, extras };
        let query = if matches!(replier, Replier::Human) { String::new() } else { to.id.clone() };
        self.post(&letter, (query, Address::Id(to)), Some(&question), Hearing::Heard, fault);
    }

    /// `query` is how the command line names `to`. If it is empty, `re` has to tell both the recipient and the sender.
    fn post(
        &self,
        letter: &Letter,
        (query, to): (String, Address),
        re: Option<&Known>,
        hearing: Hearing,
        fault: Fault<'_>,
    ) {
        let (actor, message) = (self.act_as(letter.from), self.recorder.new_token());
        let (Extras { quiet, files }, machine) = (letter.extras, self.machine_of(letter.from));
        let query = if query.is_empty() { query } else { query + &self.host_suffix(letter.from, &to) };
        let mut words = vec![format!("ccsend {query} --json"), flag("--force", letter.force).to_owned()];
        words
            .extend([if query.is_empty() { String::new() } else { actor.flag() }, flag("--no-wake", quiet).to_owned()]);
        let originals: Vec<_> = (0..files).map(|number| attachment(message, number)).collect();
        for (name, bytes) in &originals {
            fs::write(machine.path(name), bytes).unwrap();
            words.push(format!("--attach {name}"));
        }
        words.extend(re.map(|question| format!("--re {}", question.id)));
        words.extend(letter.ttl_ms.map(|ttl_ms| format!("--ttl {ttl_ms}ms")));
        words.extend(letter.key.as_ref().map(|key| format!("--key {key}")));
        words.extend(letter.awaits.map(|awaits| format!("{awaits} --timeout {AWAIT_TIMEOUT}")));
        words.retain(|word| !word.is_empty());
        let (mut command, line) = self.command(Some(&actor), &words.join(" "), fault);
        command.arg(body(message, letter.long));
        let ran = self.execute((command, line.clone()), Appetite::All);
        originals.iter().for_each(|(name, _)| fs::remove_file(machine.path(name)).unwrap());

        let state = ran.items.iter().find_map(|item| item.state.as_ref());
        let is_repeat = state.is_some_and(|state| state.repeated);
        if let Some(state) = state.filter(|_| !is_repeat) {
            self.recorder.identify(&state.id, message);
        }
        let outcome = match ran.ending {
            _ if is_repeat => Outcome::NotDone,
            Ending::Exited(0) => Outcome::Done,
            // Without a state, exit 4 is a send whose sync failed.
            Ending::Exited(4) if state.is_some() => Outcome::Done,
            Ending::Exited(1..=3) => Outcome::NotDone,
            _ => Outcome::Unknown,
        };
        let (from, re) = (Some(actor.session.clone()), re.map(|question| question.sending.message));
        let (key, has_ttl) = (letter.key.clone(), letter.ttl_ms.is_some());
        let sending =
            Sending { re, key, has_ttl, quiet, files, outcome, ..Sending::plain(ran.span, message, from, to) };
        self.recorder.history().sendings.push(sending);
        self.note_answers(&actor, &line, &ran, hearing);
    }

    fn note_answers(&self, actor: &Actor<'_>, line: &str, ran: &Ran, hearing: Hearing) {
        self.note_showings(actor, Via::Answer, ran, |_| true);
        if ran.items.iter().any(|item| item.printed.is_some()) {
            self.transcribe(actor, line, ran, hearing);
        }
    }

    /// Appends plain text to an inbox, as a script with no `ccsend` does.
    pub(super) fn append_line(&self, party: Party) {
        let (to, message, start) = (self.session_of(party), self.recorder.new_token(), self.recorder.tick());
        let path = self.machines[0].path(&format!(".claude/mailbox/{}.inbox", to.id));
        // The first newline keeps the line apart from a torn one, with which it would be set aside.
        let line = format!("\n{}\n", base64::engine::general_purpose::STANDARD.encode(body(message, false)));
        let mut inbox = File::options().create(true).append(true).mode(0o600).open(&path).unwrap();
        inbox.write_all(line.as_bytes()).unwrap();
        // A script takes no lock. If the inbox was claimed under it, it had only a moment in which to write.
        let in_time = path.metadata().is_ok_and(|now| now.ino() == inbox.metadata().unwrap().ino());
        let outcome = if in_time { Outcome::Done } else { Outcome::Unknown };
        let (span, to) = (self.recorder.since(start), Address::Id(to));
        let sending = Sending { outcome, ..Sending::plain(span, message, None, to) };
        self.recorder.history().sendings.push(sending);
    }

    pub(super) fn cancel(&self, message: Pick, forced: bool, fault: Fault<'_>) {
        let Some(Known { id, sending }) = self.recorder.pick(message, |_, _| true) else { return };
        let shell = sending.from.map(|from| self.shell_beside(from.party));
        let ran = self.run(shell.as_ref(), &format!("ccmail cancel {id} --json {}", flag("--force", forced)), fault);
        // Another host may have yet to confirm it, which is exit 3, or have withdrawn it in doubt, which is exit 1.
        let mut states = ran.items.iter().filter_map(|item| item.state.as_ref());
        let is_in_doubt = self.network.is_some() && states.any(|one| one.is_final && one.state == "unconfirmed");
        if fault.is_some() || is_in_doubt || !matches!(ran.ending, Ending::Exited(1 | 2 | 4..)) {
            self.recorder.history().cancels.push(Cancel { span: ran.span, message: sending.message, forced });
        }
    }

    pub(super) fn status(&self, message: Pick, fault: Fault<'_>) {
        if let Some(Known { id, sending }) = self.recorder.pick(message, |_, _| true) {
            let shell = sending.from.map(|from| self.shell_beside(from.party));
            self.run(shell.as_ref(), &format!("ccmail status {id} --json"), fault);
        }
    }

    /// The sender of a message that someone has replied to asks for its answer.
    pub(super) fn await_answer(&self, question: Pick, hearing: Hearing, fault: Fault<'_>) {
        let has_reply = |question: &Sending, history: &History| {
            history.sendings.iter().rev().any(|reply| reply.re == Some(question.message))
        };
        let Some(Known { id, sending }) = self.recorder.pick(question, has_reply) else { return };
        let asker = sending.from.unwrap();
        let actor = self.act_as(asker.party);
        if self.owns(&actor, &asker.id) {
            let line = format!("ccmail status {id} --answer --timeout 0 --json");
            self.note_answers(&actor, &line, &self.run(Some(&actor), &line, fault), hearing);
        }
    }
}
