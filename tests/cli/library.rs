//! `mailbox-core`'s documented API, beside the binaries.

use std::time::Duration;

use mailbox_core::{BadBody, Error, Incoming, Mailbox, MessageId, Outgoing, Receiver, State};

use crate::scenes::*;
use crate::util::*;

fn open(home: &Home) -> Mailbox {
    Mailbox::open(home.mailbox("")).unwrap()
}

fn receiver(home: &Home, address: &str) -> Receiver {
    open(home).receiver(&address.parse().unwrap()).unwrap()
}

fn send(home: &Home, to: &str, body: &str) -> Result<MessageId, Error> {
    open(home).send(Outgoing::new(to.parse().unwrap(), body)).map(|accepted| accepted.id)
}

fn next(receiver: &mut Receiver) -> Incoming {
    receiver.receive(Duration::from_secs(60)).unwrap().unwrap()
}

fn is_empty(receiver: &mut Receiver) -> bool {
    receiver.receive(Duration::ZERO).unwrap().is_none()
}

#[test]
fn the_example_exchanges_mail_with_the_binaries() {
    let (home, example) = (Home::new(), bin_dir().join("examples/echo"));
    assert!(example.exists(), "a plain `cargo test` builds the example, and so does: cargo build --examples");
    let alice = home.watch("alice --json");
    let _echo = home.armed("echo", home.spawn(home.program(example.to_str().unwrap()).args(["echo", "alice"])));
    alice.shows("echo is listening");
    assert_eq!(home.run("ccsend echo --ask hello").ok().out, "HELLO\n");

    let question = home.send("echo --as alice again");
    alice.shows("AGAIN");
    let reply = alice.json().pop().unwrap();
    assert_eq!([&reply["re"], &reply["from"]["id"]], [&question, "echo"]);
    home.reaches(&question, "answered");
    home.run("ccsend --ping --as echo").ok().says("DRAINED");
}

#[test]
fn a_message_is_kept_until_it_is_acknowledged_on_any_thread() {
    let home = Home::new();
    let mut receiver = receiver(&home, "bot");
    let [first, second] = ["one", "two"].map(|body| home.send(&format!("bot {body}")));
    let (one, two) = (next(&mut receiver), next(&mut receiver));
    assert_eq!([one.text(), two.text()], ["one", "two"]);
    assert!(!one.is_redelivered() && is_empty(&mut receiver));
    home.run(&format!("ccmail cancel {first}")).exits(1);

    std::thread::spawn(move || (drop(one), two.acknowledge().unwrap())).join().unwrap();
    assert_eq!([is_final(&home, &first), is_final(&home, &second)], [false, true]);
    let again = std::thread::spawn(move || (next(&mut receiver), is_empty(&mut receiver))).join().unwrap();
    assert_eq!((again.0.text(), again.0.is_redelivered(), again.1), ("one", true, true));

    home.run("ccsend --self --as bot").exits(1).says("no watcher");
    let left = drain(&home, "bot");
    assert_eq!([column(&left, "body"), column(&left, "redelivered")], [["one"], ["true"]]);
}

#[test]
fn a_receiver_that_is_busy_stays_live_until_another_reader_takes_over() {
    let home = Home::new();
    let mut receiver = receiver(&home, "bot");
    home.heartbeats("bot");
    let watcher = home.watch("bot --json");
    home.run("ccsend bot --wait hello").ok();
    assert!(matches!(receiver.receive(Duration::ZERO), Err(Error::Taken { .. })));
    assert_eq!(column(&watcher.json(), "body"), ["hello"]);
}

#[test]
fn held_and_refused_mail_is_never_received() {
    for (policy, state) in [("hold", State::Held), ("refuse", State::Refused)] {
        let home = Home::new();
        drop(receiver(&home, "odd-id"));
        // Nothing in this id tells the library that it is an agent's.
        set_policy(&home, policy);
        let id = send(&home, "odd-id", "secret").unwrap();
        home.cmd("ccmail inbox").env("CLAUDE_CODE_SESSION_ID", "odd-id").run().ok().says("withheld");
        assert_eq!(open(&home).state(&id).unwrap(), state);
        assert!(is_empty(&mut receiver(&home, "odd-id")));
        assert_eq!(open(&home).state(&id).unwrap(), state);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_send_follows_names_and_forwarding() {
    let (home, old, new) = (Home::new(), uuid(1), uuid(2));
    assert!(matches!(send(&home, "@api", "hello"), Err(Error::NoSuchName { .. })));
    home.run("ccmail name api --as first").ok();
    send(&home, "@API", "by name").unwrap();
    home.run("ccmail name api --as next").ok();
    assert_eq!(column(&drain(&home, "next"), "body"), ["by name"]);

    drop(hooked_client(&home, "gemini", &[(&old, "startup"), (&new, "clear")]));
    let id = send(&home, &old, "forwarded").unwrap();
    assert_eq!(home.run(&format!("ccmail status {id} --json")).ok().field("to"), new);
}

#[test]
fn withdrawn_mail_is_not_received_and_received_mail_is_not_withdrawn() {
    let home = Home::new();
    let (mailbox, mut receiver) = (open(&home), receiver(&home, "bot"));
    let expired = mailbox.send(Outgoing::new("bot".parse().unwrap(), "late").time_to_live(Duration::ZERO)).unwrap().id;
    let [cancelled, kept] = ["cancelled", "kept"].map(|body| send(&home, "bot", body).unwrap());
    assert!(mailbox.cancel(&cancelled).unwrap());
    assert_eq!(next(&mut receiver).text(), "kept");
    assert!(!mailbox.cancel(&kept).unwrap());
    assert_eq!([&expired, &cancelled].map(|id| mailbox.state(id).unwrap()), [State::Expired, State::Cancelled]);
    assert!(matches!(mailbox.state(&"zzzzzzzzzzzz".parse().unwrap()), Err(Error::NoSuchMessage { .. })));
}

#[test]
fn a_body_that_is_not_text_is_an_error() {
    let home = Home::new();
    for (body, expected) in
        [(" \n", BadBody::Empty), ("a\0b", BadBody::Binary), (&"x".repeat((16 << 20) + 1), BadBody::TooLarge)]
    {
        assert!(matches!(send(&home, "bot", body), Err(Error::BadBody(reason)) if reason == expected));
    }
    assert!(drain(&home, "bot").is_empty());
}

#[test]
fn a_reply_is_no_acknowledgement() {
    let home = Home::new();
    let mut receiver = receiver(&home, "bot");
    let id = home.send("bot --as alice build");
    let message = next(&mut receiver);
    let reply = Outgoing::new("alice".parse().unwrap(), "started").sender("bot".parse().unwrap());
    open(&home).send(reply.replying_to(message.id().clone())).unwrap();
    drop(message);
    assert!(!is_final(&home, &id));
    next(&mut receiver).acknowledge().unwrap();
    assert_eq!(home.state(&id), "answered");
}

#[test]
fn a_short_id_becomes_no_address_of_its_own() {
    let (home, whole) = (Home::new(), uuid(1));
    send(&home, &whole, "hello").unwrap();
    assert!(send(&home, &whole[..8], "hello").is_err());
    assert!(open(&home).receiver(&whole[..8].parse().unwrap()).is_err());
    assert_eq!(home.run(&format!("ccsend {} --force --json hello", &whole[..8])).ok().field("to"), whole);
}

#[test]
fn no_agents_id_is_a_programs_own_address() {
    let home = Home::new();
    for id in [&uuid(1), "ses_d5383cae2ffegu3Z4D7ahAq6ow"] {
        assert!(matches!(open(&home).receiver(&id.parse().unwrap()), Err(Error::BadId { .. })), "{id}");
    }
}

#[test]
fn a_message_that_is_always_dropped_holds_up_no_other() {
    let home = Home::new();
    let mut receiver = receiver(&home, "bot");
    send(&home, "bot", "poison").and_then(|_| send(&home, "bot", "wholesome")).unwrap();
    assert_eq!([(); 2].map(|()| next(&mut receiver).text().to_owned()), ["poison", "wholesome"]);
}

#[test]
fn a_mailbox_that_was_replaced_takes_no_mail() {
    let home = Home::new();
    let (mailbox, mut receiver) = (open(&home), receiver(&home, "bot"));
    home.sh("mv .claude/mailbox old && mkdir -m 700 .claude/mailbox").ok();
    let errors =
        [mailbox.send(Outgoing::new("bot".parse().unwrap(), "hello")).err(), receiver.receive(Duration::ZERO).err()];
    assert!(errors.iter().all(|error| error.as_ref().is_some_and(|error| error.to_string().contains("open it again"))));
}
