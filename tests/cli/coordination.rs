//! Asking, names, several recipients, deadlines, idleness and the loop guard.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::claude::Claude;
use crate::util::*;

fn nth(watcher: &Running, at: usize) -> Value {
    until_some("a message", || watcher.json().get(at).cloned())
}

fn answer(home: &Home, question: &Value, text: &str) -> Ran {
    let [to, asker, id] =
        [&question["to"], &question["from"]["id"], &question["id"]].map(|field| field.as_str().unwrap());
    home.run(&format!("ccsend {asker} --as {to} --re {id} {text}")).ok()
}

#[test]
fn ask_prints_only_the_answer_and_the_askers_watcher_does_not() {
    let home = Home::new();
    let (oracle, own) = (home.watch("oracle --json"), home.watch("asker --json"));
    for (at, line) in ["ccsend oracle --ask why", "ccsend oracle --as asker --ask why"].into_iter().enumerate() {
        let mut asker = home.spawn(&mut home.cmd(line));
        answer(&home, &nth(&oracle, at), "because").says("✓ accepted").says("its --ask is waiting");
        assert_eq!((asker.wait(), asker.out()), (0, "because\n".to_owned()));
    }
    home.heartbeats("asker");
    assert_eq!(own.out(), "");
}

#[test]
fn a_late_answer_is_not_lost() {
    let home = Home::new();
    let (oracle, own) = (home.watch("oracle --json"), home.watch("asker --json"));
    let timed_out = home.run("ccsend oracle --ask --timeout 0 why").exits(4);
    answer(&home, &nth(&oracle, 0), "late").says("⏸ queued").says("it is kept for: ccmail status");
    assert_eq!(home.run(timed_out.err.trim_end().rsplit("with: ").next().unwrap()).ok().out, "late\n");

    let mut killed = home.spawn(&mut home.cmd("ccsend oracle --as asker --ask why"));
    let question = nth(&oracle, 1);
    killed.kill();
    answer(&home, &question, "orphaned");
    own.shows("orphaned");
}

#[test]
fn several_recipients_each_get_a_state_and_the_missing_are_named() {
    let home = Home::new();
    let (one, two) = (home.watch("one --json"), home.watch("two --json"));
    home.watch("gone").kill();
    home.run("ccsend one --also typo hi").exits(1);
    home.run("ccsend one --also two --ask hi").exits(2).says("--json");
    let sent =
        home.run("ccsend one --also gone --also two --also one --json hi").exits(4).says("not sent to gone").json();
    assert_eq!(column(&sent, "state"), ["queued", "not_delivered", "queued"]);
    assert_ne!(sent[0]["id"], sent[2]["id"]);

    let mut asker = home.spawn(&mut home.cmd("ccsend @all --ask --json --timeout 5 why"));
    answer(&home, &nth(&two, 1), "because");
    assert_eq!(asker.wait(), 4);
    assert_eq!(
        (column(&asker.json(), "to"), column(&asker.json(), "answer")),
        (vec!["two".into(), "one".into()], vec!["because".into(), "null".into()])
    );
    assert!(asker.err().contains("no answer from one") && one.json().len() == 2);
}

#[cfg(target_os = "linux")]
#[test]
fn all_names_exactly_the_one_of_fifty_whose_consumer_is_stuck() {
    let home = Home::new();
    let stdout = |number| (number == 17).then(Stdio::piped);
    let start = |number| {
        home.armed(
            &format!("lane{number}"),
            home.spawn_to(&mut home.cmd(&format!("ccarm lane{number}")), stdout(number)),
        )
    };
    let _watchers: Vec<Running> = (0..51).map(start).collect();
    let ran = home.run("ccsend @all --as lane0 --wait --json --timeout 5 hello").exits(4).says("not seen by lane17");
    let unseen: Vec<Value> = ran.json().into_iter().filter(|line| line["state"] != "handed").collect();
    assert_eq!((ran.json().len(), column(&unseen, "to"), ran.err.lines().count()), (50, vec!["lane17".to_owned()], 1));
}

#[test]
fn all_names_a_watcher_that_is_already_known_to_be_stuck() {
    let home = Home::new();
    let (_fine, stuck) = (home.watch("fine"), home.watch("stuck"));
    stuck.signal(Signal::SIGSTOP);
    until("the stop", || stuck.is_stopped());
    home.age("stuck.armed", std::time::Duration::from_secs(11));
    home.run("ccsend @all hello").exits(4).says("stuck").says("wedged");
}

#[cfg(target_os = "linux")]
#[test]
fn mail_that_is_written_and_not_yet_read_is_too_late_to_cancel() {
    let home = Home::new();
    let mut watcher = home.armed("bob", home.spawn_to(&mut home.cmd("ccarm bob"), Some(Stdio::piped())));
    let id = home.send("bob hello");
    std::io::Read::read_exact(watcher.child.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    home.run(&format!("ccmail cancel {id}")).exits(1).says("too late").says("on its way");
}

#[test]
fn repo_is_every_worktree_of_the_senders_repository() {
    let home = Home::new();
    home.sh("git init -q main && git init -q other && cd main && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m x && git worktree add -q ../lane").ok();
    let sessions = [(1, "main"), (2, "lane"), (3, "other")]
        .map(|(number, folder)| Claude::stopped_in(&home, number, ".claude", home.path(folder)));
    let _watchers = sessions.each_ref().map(|session| home.watch(&format!("{} --json", session.human("hi").id)));
    assert_eq!(
        column(&sessions[0].cmd("ccsend @repo --json hi").current_dir(home.path("main")).run().ok().json(), "to"),
        [uuid(2)]
    );
    home.run("ccsend @repo hi").exits(1).says("git repository");
}

#[test]
fn a_name_outlasts_its_holder_and_its_mail_waits_for_the_next() {
    let home = Home::new();
    let (mut first, second) = (Claude::running(&home, 1), Claude::running(&home, 2));
    home.run("ccsend @reviewer --force hi").exits(1).says("no session has the name");
    first.run("ccmail name all").exits(1).says("reserved");
    first.run("ccmail name Reviewer").ok();
    second.run("ccmail name reviewer").exits(1).says("running").says("--force");
    first.client.take();
    home.run("ccsend @reviewer hi").exits(1).says("✗ not delivered");
    let (by_name, by_id) =
        (home.send("@reviewer --force for-the-role"), home.send(&format!("{} --force personal", first.id)));
    second.run("ccmail name reviewer").ok().says("1 message waited");
    let watcher = second.watch();
    second.wake(&watcher.shows("| for-the-role")).reply("ok");
    assert_eq!([home.state(&by_name), home.state(&by_id)], ["seen", "queued"]);
    assert!(!first.run("ccarm --once").ok().says("personal").out.contains("for-the-role"));
    first.run("ccmail name reviewer --force").ok();
    assert_eq!(home.run("ccsend @reviewer --force --json hi").ok().field("to"), first.id);
}

#[test]
fn the_reported_state_matches_what_was_printed_in_races_with_delivery() {
    let home = Home::new();
    let (watcher, mut dice) = (home.watch("bob --json"), Dice(5));
    let mut outcomes = Vec::new();
    for round in 0..120 {
        // The watcher starts on the message at about the moment that it is withdrawn.
        watcher.signal(Signal::SIGSTOP);
        let id = home.send(&format!(
            "bob {}x",
            if round % 2 == 0 { format!("--ttl {}ms ", dice.below(30)) } else { String::new() }
        ));
        let mut cancel = (round % 2 == 1).then(|| home.spawn(&mut home.cmd(&format!("ccmail cancel {id}"))));
        (0..dice.below(3)).for_each(|_| drop(home.state(&id)));
        watcher.signal(Signal::SIGCONT);
        let in_time = cancel.as_mut().map(|cancel| cancel.wait() == 0);
        home.run(&format!("ccmail status {id} --wait"));
        outcomes.push((id, in_time));
    }
    home.run("ccsend bob --wait end").ok();
    let (printed, mut states) = (column(&watcher.json(), "id"), std::collections::BTreeSet::new());
    for (id, in_time) in outcomes {
        let state = home.state(&id);
        assert_eq!(printed.contains(&id), state == "handed", "{id} is {state}");
        assert!(in_time.is_none_or(|in_time| in_time == (state == "cancelled")));
        states.insert(state);
    }
    assert_eq!(states.into_iter().collect::<Vec<_>>(), ["cancelled", "expired", "handed"]);
}

#[test]
fn the_sender_gets_one_notice_of_mail_that_goes_wrong() {
    let home = Home::new();
    home.settings("unseen_notice_after = 1\nredeliver_after = '1h'");
    let [sender, slow, refusing] =
        [1, 2, 3].map(|number| Claude::stopped_in(&home, number, ".claude", home.path("proj")));
    let own = home.armed(&sender.id, home.spawn(&mut sender.cmd("ccarm --json")));
    home.write("strict/settings.json", r#"{"crossSessionInbound": "refuse"}"#);
    let _watchers = [
        slow.watch(),
        home.armed(&refusing.id, home.spawn(refusing.cmd("ccarm").env("CLAUDE_CONFIG_DIR", "strict"))),
        home.watch("fine"),
    ];
    let send = |arguments: String| sender.run(&format!("ccsend --json {arguments} hello")).ok().field("id");
    let expected = [
        (send(slow.id.clone()), "still unseen"),
        (send(refusing.id.clone()), "is refused"),
        (send(format!("{} --force --ttl 0.1", uuid(8))), "is expired"),
    ];
    send("fine".to_owned());
    send(format!("{} --force", uuid(9)));
    nth(&own, 2);
    home.heartbeats(&sender.id);
    let notices = column(&own.json(), "body");
    assert!(
        notices.len() == 3
            && expected
                .iter()
                .all(|(id, what)| notices.iter().any(|notice| notice.contains(id) && notice.contains(what))),
        "{notices:#?}"
    );
}

#[test]
fn wait_and_notify_idle_need_the_mail_shown_and_the_turn_over() {
    let home = Home::new();
    let (mut lane, own) = (Claude::running(&home, 1), home.watch("boss --json"));
    let (watcher, wait) = (lane.watch(), format!("ccmail wait {} --timeout 0", lane.id));
    home.run(&format!("ccsend {} --notify-idle", lane.id)).exits(1).says("ccmail wait");
    home.run(&format!("ccsend {} --as boss --notify-idle work", lane.id)).ok();
    home.run(&wait).exits(4).says("not been shown");
    lane.set_status("busy");
    lane.wake(&watcher.shows("| work")).reply("working");
    home.run(&wait).exits(4).says("busy");
    home.outlast("boss", unhurried::NEXT_TURN);
    assert_eq!(own.out(), "");
    // With the plugin's monitor running, the registry calls an idle session `shell`.
    lane.set_status("shell");
    assert_eq!(home.run(&wait).ok().out, "idle\n");
    own.shows("is idle");

    lane.set_status("busy");
    home.run(&format!("ccsend {} --as boss --notify-idle", lane.id)).ok();
    lane.client.take();
    own.shows("is stopped");
    assert_eq!(
        (home.run(&wait).ok().out.as_str(), own.json().len(), watcher.out().matches("[end of").count()),
        ("stopped\n", 2, 1)
    );
}

#[test]
fn a_ring_of_three_is_warned_and_then_stopped_until_someone_works() {
    let home = Home::new();
    let ring = [1, 2, 3].map(|number| Claude::running(&home, number));
    let pass = |hop: usize| {
        let line = format!("ccsend {} --force --json hop{hop}", ring[(hop + 1) % 3].id);
        ring[hop % 3].tool("Bash", json!({"command": line}), "").run(&line)
    };
    for hop in 1..100 {
        let frame = home.run(&format!("ccmail show {}", pass(hop).ok().field("id"))).out;
        assert_eq!(frame.contains("[possible loop"), hop >= 25, "{frame}");
    }
    pass(100).exits(1).says("loop_refuse_hops = 100");
    ring[1].tool("Bash", json!({"command": "cargo test"}), "ok");
    assert!(!home.run(&format!("ccmail show {}", pass(100).ok().field("id"))).out.contains("loop"));
}

#[test]
fn a_session_may_send_one_recipient_sixty_in_ten_minutes_and_a_script_any_number() {
    let home = Home::new();
    let (session, line) = (Claude::running(&home, 1), format!("ccsend {} --force hi", uuid(2)));
    (0..60).for_each(|_| drop(session.run(&line).ok()));
    session.run(&line).exits(1).says("60 messages in 10m").says("rate_messages");
    session.run(&format!("ccsend {} --force hi", uuid(3))).ok();
    (0..61).for_each(|_| drop(home.run(&format!("{line} --as script")).ok()));
    home.settings("rate_messages = 61");
    session.run(&line).ok();
}

#[test]
fn the_log_has_states_and_threads_and_can_be_followed() {
    let home = Home::new();
    let bob = home.watch("bob --json");
    let other = home.send(&format!("{} --force unrelated", uuid(1)));
    let follower = home.spawn(&mut home.cmd("ccmail log bob --follow --json"));
    let question = home.send("bob --as alice why");
    follower.shows("\"handed\"");
    answer(&home, &nth(&bob, 0), "because");
    follower.shows("\"answered\"");
    assert!(!follower.shows("because").contains(&other));
    let thread = home.run(&format!("ccmail log --thread {question} --json")).ok().json();
    assert_eq!(
        (column(&thread, "body"), column(&thread, "state")),
        (vec!["why".into(), "because".into()], vec!["answered".into(), "queued".into()])
    );
    home.run("ccmail log")
        .ok()
        .says("alice -> bob: why")
        .says(&format!("bob -> alice re {question}: because"))
        .says("unrelated");
}

#[test]
fn an_answer_is_the_recipients_and_is_for_the_asker() {
    let home = Home::new();
    let (asker, _oracle) = (Claude::running(&home, 1), home.watch("oracle --json"));
    let ask = || asker.run("ccsend oracle --json why").ok().field("id");
    let reply =
        |from: &str, question: &str, text: &str| home.send(&format!("{} --as {from} --re {question} {text}", asker.id));
    let (question, long) = (ask(), ask());
    let collect = format!("ccmail status {question} --answer --timeout 0");
    reply("bystander", &question, "mine");
    home.run(&format!("ccmail cancel {}", reply("oracle", &question, "wrong"))).ok();
    asker.run(&collect).exits(4);
    let answer = reply("oracle", &question, "right");
    assert_eq!((home.run(&collect).ok().out.as_str(), home.state(&answer).as_str()), ("right\n", "queued"));
    asker.bash(&collect);
    asker.reply("I see");
    assert!(!asker.run("ccmail inbox").ok().out.contains("right"));

    // An agent may be shown only part of a long one, so it stays.
    let answer = reply("oracle", &long, &"x".repeat(9000));
    asker.run(&format!("ccmail status {long} --answer")).ok();
    asker.run("ccmail inbox").ok().says(&format!("ccmail show {answer}"));
}

#[test]
fn a_names_next_holder_gets_its_lost_mail_once() {
    let home = Home::new();
    let (mut first, retry) = (Claude::running(&home, 1), "ccsend @api --key build-1 --force failed");
    first.run("ccmail name api").ok();
    home.run(retry).ok();
    first.run("ccarm --once").ok().says("| failed");
    first.client.take();
    let next = home.watch("script --json");
    home.run("ccmail name api --as script").ok();
    home.run(retry).ok().says("nothing was sent");
    home.run("ccsend @api --wait end").ok();
    assert_eq!(column(&next.json(), "body"), ["failed", "end"]);
}

#[test]
fn idle_with_held_mail_is_not_reported_as_finished() {
    let home = Home::new();
    let (lane, own) = (Claude::running(&home, 1), home.watch("boss --json"));
    home.write(".claude/settings.json", r#"{"crossSessionInbound": "hold"}"#);
    let _watcher = lane.watch();
    home.run(&format!("ccsend {} --as boss --notify-idle task", lane.id)).ok();
    own.shows("is idle, and has not been shown 1 message");
    assert_eq!(home.run(&format!("ccmail wait {} --json", lane.id)).ok().field("unshown"), "1");
}

#[test]
fn a_retry_names_the_session_that_got_the_first_message() {
    let home = Home::new();
    let _watchers = ["first", "next"].map(|id| home.watch(id));
    home.run("ccmail name api --as first").ok();
    home.run("ccsend @api --key k --wait hi").ok();
    home.run("ccmail name api --as next --force").ok();
    home.run("ccsend @api --key k hi").ok().says("accepted earlier for first as");
}

#[test]
fn wait_cannot_tell_when_a_script_is_idle() {
    let home = Home::new();
    let _watcher = home.watch("ci-bot");
    home.run("ccmail wait ci-bot").exits(3).says("no agent reports its status");
    home.run(&format!("ccmail wait {}", uuid(1))).exits(1).says("no session matches");
}

#[test]
fn status_of_many_messages_finds_each_where_it_is_now() {
    let home = Home::new();
    home.run("ccmail name api --as first").ok();
    let ids: Vec<String> = (0..12).map(|number| home.send(&format!("@api --force {number}"))).collect();
    home.run("ccmail name api --as next").ok();
    let ran = home.run(&format!("ccmail status --json {} zzzzzzzzzzzz", ids.join(" "))).exits(1).says("no message zzz");
    assert_eq!(column(&ran.json(), "id"), ids);
    assert_eq!(column(&ran.json(), "to"), ["next"; 12]);
}
