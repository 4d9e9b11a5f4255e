//! Mail gets through: in order, whole, and labelled when it may be a repeat.

use std::io::{BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use crate::util::*;

fn bodies(sender: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{sender}-{number}")).collect()
}

#[test]
fn a_message_is_framed_as_the_interface_spells_it() {
    let (home, sender) = (Home::new(), uuid(1));
    let watcher = home.watch("bob");
    let sent = home
        .cmd("ccsend bob --file - --json --from")
        .arg("Plan TOR-55")
        .env("CLAUDE_CODE_SESSION_ID", &sender)
        .feed(b"def f():\n    return 1\n\n\x1b[2J\n");
    let (id, path) = (sent.field("id"), sent.field("path"));
    let frame = format!(
        "[message from Plan TOR-55 (a0000001)]\n[reply with: ccsend a0000001 --re {id} '...']\n[full text: {path}]\n\
         | def f():\n|     return 1\n|\n| ⟨U+001B⟩[2J\n[end of message {id}]\n"
    );
    assert_eq!(watcher.shows("[end of"), frame);
    assert_eq!(path, home.mailbox(&format!("msgs/bob/{id}.md")).to_str().unwrap());
    home.run(&format!("ccmail status {id} --wait")).ok().says("handed").says("final");
    until("the release", || home.inflight() == 0);
}

#[test]
fn json_has_every_field_and_the_whole_body() {
    let home = Home::new();
    let (watcher, body) = (home.watch("bob --json"), "é".repeat(200_000));
    let sent = home.cmd("ccsend bob --file - --json").feed(body.as_bytes()).ok();
    watcher.shows("redelivered");
    let line = &watcher.json()[0];
    assert_eq!((&line["body"], &line["re"], &line["redelivered"]), (&json!(body), &json!(null), &json!(false)));
    assert_eq!(line["from"], json!({"id": null, "label": "dev", "agent": null, "names": [], "host": null}));
    assert_eq!(
        (line["id"].as_str().unwrap(), line["path"].as_str().unwrap()),
        (&*sent.field("id"), &*sent.field("path"))
    );
    assert!(humantime::parse_rfc3339(line["sent_at"].as_str().unwrap()).is_ok());
}

#[test]
fn eight_senders_lose_nothing_while_the_watcher_is_killed_at_random() {
    let (home, to, sent) = (Home::new(), uuid(1), AtomicUsize::new(0));
    let (mut printed, mut dice, mut kills) = (Vec::new(), Dice(1), 0);
    std::thread::scope(|scope| {
        let send_all = |sender| {
            for body in bodies(&format!("s{sender}"), 100) {
                home.send(&format!("{to} --force {body}"));
                sent.fetch_add(1, Ordering::Relaxed);
            }
        };
        let senders: Vec<_> = (0..8).map(|sender| scope.spawn(move || send_all(sender))).collect();
        let finished = || senders.iter().all(|sender| sender.is_finished());
        while !finished() {
            let (mut watcher, enough) = (
                home.spawn(&mut home.cmd(&format!("ccarm {to} --json"))),
                sent.load(Ordering::Relaxed) + dice.below(30),
            );
            until("more sends", || finished() || sent.load(Ordering::Relaxed) >= enough);
            watcher.kill();
            printed.extend(watcher.json());
            kills += 1;
        }
    });
    let last = home.watch(&format!("{to} --json"));
    home.run(&format!("ccsend {to} --wait end")).ok();
    printed.extend(last.json());
    assert!(kills >= 5);
    assert_nothing_lost(&printed, &(0..8).flat_map(|sender| bodies(&format!("s{sender}"), 100)).collect::<Vec<_>>());
}

#[test]
fn a_kill_in_mid_backlog_loses_nothing() {
    let (home, expected) = (Home::new(), bodies("a", 1500));
    home.append("bob", expected.iter().map(|body| plain_line(body)).collect::<String>());
    let mut first = home.spawn_to(&mut home.cmd("ccarm bob --json"), Some(Stdio::piped()));
    let mut pipe = BufReader::new(first.child.stdout.take().unwrap());
    let mut printed = json_lines(&pipe.by_ref().lines().take(400).map(|line| line.unwrap() + "\n").collect::<String>());
    first.kill();
    let rest = home.run("ccarm bob --json --once").ok().json();
    assert!(rest.len() < expected.len(), "the first watcher's work was all done again");
    // What the dead watcher's consumer had read counts as handed, so it is collected too.
    printed.extend(pipe.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(&line.unwrap()).ok()));
    printed.extend(rest);
    assert_nothing_lost(&printed, &expected);
}

#[test]
fn a_second_watcher_gets_everything_and_the_first_exits() {
    let (home, expected) = (Home::new(), bodies("a", 20));
    let mut first = home.watch("bob --json");
    let second = home.watch("bob --json");
    expected.iter().for_each(|body| drop(home.send(&format!("bob {body}"))));
    second.shows("a-19");
    assert_eq!((first.wait(), first.out()), (0, String::new()));
    assert_eq!(column(&second.json(), "body"), expected);
    home.run("ccsend --self --as bob").ok();
}

#[test]
fn a_stopped_watcher_that_was_superseded_delivers_nothing() {
    let home = Home::new();
    let mut first = home.watch("bob --json");
    first.signal(Signal::SIGSTOP);
    home.send("bob a-0");
    let mut second = home.watch("bob --json");
    second.shows("a-0");
    // Even with no lease left in its place, the first must not take that for a deleted mailbox.
    second.signal(Signal::SIGTERM);
    assert_eq!(second.wait(), 143);
    home.send("bob --force a-1");
    first.signal(Signal::SIGCONT);
    assert_eq!((first.wait(), first.out()), (0, String::new()));
    assert_nothing_lost(&[second.json(), home.run("ccarm bob --json --once").ok().json()].concat(), &bodies("a", 2));
}

/// A pipe and a socket, each as its reading and its writing end.
fn channels() -> [(OwnedFd, OwnedFd); 2] {
    let ((reader, writer), (ours, theirs)) = (std::io::pipe().unwrap(), UnixStream::pair().unwrap());
    [(reader.into(), writer.into()), (ours.into(), theirs.into())]
}

#[test]
fn an_idle_watcher_ends_when_its_consumer_hangs_up() {
    for (reader, writer) in channels() {
        let home = Home::new();
        let mut watcher = home.armed("bob", home.spawn_to(&mut home.cmd("ccarm bob"), Some(writer.into())));
        drop(reader);
        assert_eq!(watcher.wait(), 0);
        home.run("ccsend bob hello").exits(1).says("✗ not delivered");
    }
}

#[test]
fn a_closed_stdout_takes_no_mail() {
    let (home, to) = (Home::new(), uuid(1));
    home.send(&format!("{to} --force a-0"));
    for redirection in [">&-", ">/dev/null"] {
        home.sh(&format!("ccarm {to} {redirection}")).exits(1).says("closed");
    }
    assert_eq!(home.run(&format!("ccarm {to} --json --once")).ok().field("redelivered"), "false");
}

#[cfg(target_os = "linux")]
#[test]
fn output_that_is_never_read_is_not_handed_and_not_lost() {
    for (reader, writer) in channels() {
        let (home, expected) = (Home::new(), bodies("a", 10));
        home.settings("unread_after = 1");
        let mut stuck = home.armed("bob", home.spawn_to(&mut home.cmd("ccarm bob --json"), Some(writer.into())));
        let ids: Vec<String> = expected.iter().map(|body| home.send(&format!("bob --force {body}"))).collect();
        until("the sender being told", || home.run("ccsend --self --as bob").out.contains("nothing reads its output"));
        home.run("ccsend bob more").exits(1).says("nothing reads");
        drop(reader);
        assert_eq!(stuck.wait(), 0);
        assert!(ids.iter().all(|id| home.state(id) == "queued"));
        let printed = home.run("ccarm bob --json --once").ok().json();
        assert_eq!(printed[0]["redelivered"], true);
        assert_nothing_lost(&printed, &expected);
    }
}

#[test]
fn a_sender_killed_while_reading_sends_nothing() {
    let home = Home::new();
    let watcher = home.watch("bob --json");
    let mut sender = home.cmd("ccsend bob --file -").stdin(Stdio::piped()).spawn().unwrap();
    std::io::Write::write_all(sender.stdin.as_mut().unwrap(), &[b'x'; 1 << 20]).unwrap();
    sender.kill().and_then(|()| sender.wait()).unwrap();
    home.run("ccsend bob --wait next").ok();
    assert_eq!(column(&watcher.json(), "body"), ["next"]);
}

#[test]
fn a_burst_is_packed_into_events_that_fit() {
    let home = Home::new();
    let (ours, theirs) = UnixStream::pair().unwrap();
    let _watcher = home.armed("bob", home.spawn_to(&mut home.cmd("ccarm bob"), Some(OwnedFd::from(theirs).into())));
    (0..40).for_each(|number| drop(home.send(&format!("bob {number:0>300}"))));
    // The watcher writes nothing more until an event has been read, so each read is one event.
    let (mut events, mut buffer) = (Vec::<String>::new(), [0; 65536]);
    while events.concat().matches("[end of message").count() < 40 {
        let length = (&ours).read(&mut buffer).unwrap();
        events.push(String::from_utf8(buffer[..length].to_vec()).unwrap());
    }
    assert!(
        events.len() <= 8 && events.iter().all(|event| event.len() <= 3000 && event.starts_with("[message from")),
        "{events:#?}"
    );
}

#[test]
fn a_long_backlog_is_a_digest_and_the_inbox_has_all_of_it() {
    let home = Home::new();
    home.append("bob", (0..500).map(|number| plain_line(&format!("{number:0>300}"))).collect::<String>());
    let watcher = home.watch("bob");
    assert!(
        watcher
            .shows("[end of digest")
            .starts_with("[DIGEST: 500 messages are waiting, too many to push. Read them with: ccmail inbox --as bob]")
    );
    let (mut next, mut read) = (Some("ccmail inbox".to_owned()), Vec::new());
    while let Some(command) = next {
        let page = home.cmd(&command).env("CLAUDE_CODE_SESSION_ID", "bob").run().ok().out;
        assert!(page.len() <= 8000 && !page.contains("redelivered"));
        read.extend(page.lines().filter_map(|line| line.strip_prefix("| ")?.parse::<usize>().ok()));
        next = page.rsplit_once("Next: ").map(|(_, rest)| rest.trim_end().trim_end_matches(']').to_owned());
    }
    assert_eq!(read, (0..500).collect::<Vec<_>>());
    home.run("ccmail inbox --as bob").ok().says("no unseen mail");
    until("the release", || home.inflight() == 0);
}

#[test]
fn a_large_body_is_a_marked_preview_and_show_has_all_of_it() {
    let home = Home::new();
    let (watcher, body) =
        (home.watch("bob"), (0..4000).map(|number| format!("line {number} 中\n")).collect::<String>());
    home.cmd("ccsend bob --file -").feed(body.as_bytes()).ok().says("as a preview");
    let event = watcher.shows("[end of preview");
    let id = event.trim_end().trim_end_matches(']').rsplit(' ').next().unwrap();
    assert!(
        event.contains(&format!("[PREVIEW of {} bytes. Read all of it before you act: ccmail show {id}]", body.len()))
    );
    assert_eq!(home.run(&format!("ccmail show {id} --raw")).ok().out, body);
    let (mut next, mut read) = (Some(format!("ccmail show {id}")), String::new());
    while let Some(command) = next {
        let page = home.cmd(&command).env("CLAUDE_CODE_SESSION_ID", "bob").run().ok().out;
        assert!(page.len() <= 8000);
        read.extend(page.lines().filter_map(|line| line.strip_prefix("| ")).map(|line| format!("{line}\n")));
        next = page.rsplit_once("[next: ").map(|(_, rest)| rest.trim_end().trim_end_matches(']').to_owned());
    }
    assert_eq!(read, body);
    home.run(&format!("ccmail show {id} --part 99")).exits(1).says("parts");
}

#[test]
fn a_watcher_survives_its_mailbox_being_deleted() {
    let home = Home::new();
    let watcher = home.watch("bob --json");
    home.run("ccsend bob --wait before").ok();
    until("the deletion", || std::fs::remove_dir_all(home.mailbox("")).is_ok());
    until("a send", || home.run("ccsend bob after").code == 0);
    watcher.shows("after");
}

#[test]
fn a_watcher_polls_when_it_can_have_no_file_events() {
    let home = Home::new();
    if home.has_namespaces() {
        let script = "echo 0 >/proc/sys/user/max_inotify_instances && exec ccarm bob --json";
        let watcher = home.armed("bob", home.spawn(home.cmd("unshare -Ur sh -c").arg(script)));
        assert!(!home.sh(&format!("ls -l /proc/{}/fd", watcher.child.id())).ok().out.contains("inotify"));
        home.run("ccsend bob --wait hello").ok();
        watcher.shows("hello");
    }
}

#[test]
fn once_prints_what_waits_and_sends_are_accepted_until_the_next() {
    let home = Home::new();
    assert_eq!(home.run("ccarm bob --once --timeout 0.05").exits(1).out, "");
    home.run("ccsend bob one").ok().says("✓ accepted").says("next-turn");
    home.send("bob two");
    assert_eq!(
        home.run("ccsend --list --json").ok().json()[0],
        json!({"id": "bob", "agent": null, "title": null, "reach": "next-turn", "waiting": 2, "status": "unknown", "names": [], "you": false, "host": null})
    );
    home.run("ccarm bob --once").ok().says("| one\n").says("| two\n");
    home.run("ccarm bob --once --timeout 0.05").exits(1);
    home.sh("touch -t 202001010000 .claude/mailbox/bob.armed").ok();
    home.run("ccsend bob three").exits(1);
}

#[test]
fn force_queues_for_a_known_session_or_a_uuid_and_never_for_a_typo() {
    let home = Home::new();
    home.watch("ci-bot").kill();
    home.run("ccsend ci-bot hi").exits(1).says("✗ not delivered").says("dead").says("--force");
    home.run("ccsend ci-bot --force hi").ok().says("⏸ queued");
    home.run(&format!("ccsend {} hi", uuid(1))).exits(1).says("✗ not delivered");
    home.run(&format!("ccsend {} --force hi", uuid(1))).ok().says("⏸ queued");
    home.run("ccsend a00000 --force hi").ok();
    home.run("ccsend a0000 --force hi").exits(1);
    home.run("ccsend ci-bto --force hi").exits(1).says("no session matches");
    assert!(!home.mailbox("ci-bto.inbox").exists());
}

#[test]
fn a_repeated_key_sends_nothing_even_in_a_race() {
    let home = Home::new();
    let mut watcher = home.watch("bob --json");
    let ids: Vec<String> = std::thread::scope(|scope| {
        [(); 6]
            .map(|()| scope.spawn(|| home.send("bob --key build-7 failed")))
            .map(|sender| sender.join().unwrap())
            .into()
    });
    assert!(ids.iter().all(|id| *id == ids[0]));
    home.run("ccsend bob --key build-8 --wait passed").ok();
    assert_eq!(column(&watcher.json(), "body"), ["failed", "passed"]);
    watcher.kill();
    home.run("ccsend bob --key build-7 failed").ok().says(&ids[0]).says("nothing was sent");
}

#[test]
fn only_the_recipients_reply_answers_a_message() {
    let (home, bob) = (Home::new(), uuid(1));
    let question = home.send(&format!("{bob} --as alice --force why"));
    home.send(&format!("{bob} --as alice --force --re {question} and-another-thing"));
    assert_eq!(home.state(&question), "queued");
    // Nothing listens for alice, and a reply is queued all the same.
    home.run(&format!("ccsend alice --as {bob} --re {question} because")).ok().says("⏸ queued");
    assert_eq!(home.state(&question), "answered");
    home.run("ccarm alice --once").ok().says(&format!("[answers {question}]"));
    home.run("ccsend alice --re zzzzzzzzzzzz what").exits(1).says("no message");
}

#[test]
fn a_scripts_address_is_never_short_for_another() {
    let home = Home::new();
    let (ten, one) = (home.watch("worker10"), home.watch("worker1"));
    home.run("ccsend worker10 --as worker1 --wait hello").ok();
    assert!(ten.out().starts_with("[message from worker1]") && one.out().is_empty());
}

#[test]
fn a_later_watcher_delivers_what_a_digest_only_mentioned() {
    let home = Home::new();
    home.append("bob", plain_line(&"x".repeat(2000)).repeat(40));
    let mut first = home.watch("bob");
    first.shows("[end of digest");
    first.signal(Signal::SIGTERM);
    first.wait();
    assert_eq!(home.run("ccarm bob --once").ok().out.matches("[end of message").count(), 40);
}

#[cfg(target_os = "linux")]
#[test]
fn once_gives_a_reader_that_only_reads_afterwards_three_copies_at_most() {
    let (home, to) = (Home::new(), uuid(1));
    let id = home.send(&format!("{to} --force hello"));
    home.sh(&format!("ccarm {to} --once >/dev/full")).exits(1).says("cannot be written");
    for _ in 0..3 {
        assert_eq!(home.state(&id), "queued");
        assert_eq!(home.spawn_to(&mut home.cmd(&format!("ccarm {to} --once")), Some(Stdio::piped())).wait(), 0);
    }
    assert_eq!(home.state(&id), "unconfirmed");
}

#[test]
fn a_watcher_outlasts_a_fault_and_retries_at_its_heartbeat() {
    let home = Home::new();
    let watcher = home.watch("bob --json");
    home.run("ccsend bob --wait before").ok();
    home.sh("cd .claude/mailbox && mkdir bob.inflight.junk.1 && ln -s nowhere link && mv link bob.inbox").ok();
    until("the complaint", || watcher.err().contains("is a symlink"));
    // Each attempt makes a lease. In a tight loop, hardly two looks would find the mailbox unchanged.
    let changed = || home.mailbox("").metadata().unwrap().modified().unwrap();
    let mut looks: Vec<_> = (0..30).map(|_| (home.run("ccmail --version"), changed()).1).collect();
    looks.dedup();
    assert!(looks.len() < 10);
    std::fs::remove_file(home.mailbox("bob.inbox")).unwrap();
    home.run("ccsend bob --force --wait after").ok();
    assert_eq!(watcher.err().matches("is a symlink").count(), 1);
}
