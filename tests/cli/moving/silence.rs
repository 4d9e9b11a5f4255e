//! Nothing waits for ever in silence.

use serde_json::json;

use crate::claude::Claude;
use crate::scenes::*;
use crate::util::*;

const RING: &str = r#"notify_command = ["sh", "-c", "cat >> rings"]"#;

#[track_caller]
fn rings(home: &Home, text: &str) {
    until("the ring", || std::fs::read_to_string(home.path("rings")).is_ok_and(|rings| rings.contains(text)));
}

#[test]
fn mail_that_the_users_prompt_hook_blocks_ends_unconfirmed() {
    let home = Home::new();
    home.settings("redeliver_after = 0.1");
    let lane = Claude::running(&home, 1);
    let (watcher, id) = (lane.watch(), home.send(&format!("{} password", lane.id)));
    for push in 1..=3 {
        until("the push", || watcher.out().matches("[end of message").count() == push);
        lane.enqueue(&watcher.out()).append(json!({"type": "queue-operation", "operation": "dequeue"}));
    }
    home.reaches(&id, "unconfirmed");
    home.run("ccmail doctor").says("1 message unconfirmed");
}

/// A transcript does not show that a change of session has discarded its client's queue.
#[cfg(debug_assertions)]
#[test]
fn mail_that_an_idle_client_leaves_in_its_queue_comes_again() {
    let home = Home::new();
    home.settings("redeliver_after = 0.1");
    let (lane, clock) = (Claude::running(&home, 1), home.write("clock", "0"));
    lane.set_status("waiting");
    let watcher = home.armed(&lane.id, home.spawn(lane.cmd("ccarm").env("CCMAIL_FAULT_CLOCK", clock)));
    let id = home.send(&format!("{} hello", lane.id));
    lane.enqueue(&watcher.shows(&format!("[end of message {id}]")));
    home.write("clock", "60000");
    home.outlast(&lane.id, unhurried::EVENT_GAP);
    assert!(!watcher.out().contains("[redelivered"), "a dialog keeps the queue waiting");
    lane.set_status("idle");
    watcher.shows("[redelivered");
}

#[test]
fn the_last_sessions_parting_mail_rings() {
    let home = Home::new();
    home.settings(RING);
    let lane = Claude::running(&home, 1);
    let watcher = lane.watch();
    watcher.signal(Signal::SIGSTOP);
    lane.run("ccsend @human goodbye").ok();
    drop(watcher);
    rings(&home, "goodbye");
}

#[test]
fn a_watcher_rings_on_its_way_out_for_what_a_sandbox_has_sent() {
    for line in ["ccarm", "ccarm --once"] {
        let home = Home::new();
        if !home.has_namespaces() {
            return;
        }
        home.settings(RING);
        let lane = Claude::running(&home, 1);
        let watcher = home.armed(&lane.id, home.spawn(&mut lane.cmd(line)));
        home.heartbeats(&lane.id);
        watcher.signal(Signal::SIGSTOP);
        sandboxed(&home, &format!("CLAUDE_CODE_SESSION_ID={} ccsend @human goodbye", lane.id)).ok();
        watcher.signal(Signal::SIGTERM);
        watcher.signal(Signal::SIGCONT);
        rings(&home, "goodbye");
    }
}

#[test]
fn mail_rings_beside_a_process_that_was_stopped_in_its_turn() {
    let home = Home::new();
    home.settings(RING);
    let turn = std::fs::File::open(home.write(".local/state/ccmail/bell/turn", "")).unwrap();
    turn.lock().unwrap();
    home.run("ccsend @human hello").ok();
    rings(&home, "hello");
    let (lane, _watcher) = (Claude::running(&home, 1), home.watch("bot"));
    home.settings(&format!("{RING}\nnotify_after = 0"));
    lane.ask("Which one?");
    rings(&home, "Which one?");
}

#[test]
fn held_mail_stays_held_while_an_unprompted_sessions_entry_is_half_written() {
    let home = Home::new();
    let lane = Claude::running(&home, 1);
    std::fs::remove_file(&lane.transcript).unwrap();
    let id = stopped_by_policy(&lane, "hold");
    home.write(&lane.entry(), &home.read(&lane.entry())[..20]);
    home.run(&format!("ccmail inbox --as {}", lane.id)).exits(3).says("half written");
    lane.set_status("idle");
    assert_eq!(home.state(&id), "held");
}

#[test]
fn a_sender_hears_of_a_cancellation_unless_it_is_its_own() {
    let home = Home::new();
    let lead = Claude::running(&home, 1);
    let send = || lead.run(&format!("ccsend {} --force --json task", uuid(2))).ok().field("id");
    let (watcher, [own, by_another]) = (lead.watch(), [send(), send()]);
    lead.run(&format!("ccmail cancel {own}")).ok();
    home.run(&format!("ccmail cancel {by_another}")).ok();
    watcher.shows(&format!("Your message {by_another} to a0000002 is cancelled"));
    home.outlast(&lead.id, unhurried::EVENT_GAP);
    assert!(!watcher.out().contains(&own));
}

#[test]
fn a_sender_that_was_away_during_pruning_hears_only_of_the_mail_that_did_not_arrive() {
    let home = Home::new();
    let (mut lead, _bot) = (Claude::running(&home, 1), home.watch("bot --json"));
    let arrived = lead.run("ccsend bot --json hello").ok().field("id");
    let lost = lead.run(&format!("ccsend {} --force --json --ttl 0.01 task", uuid(3))).ok().field("id");
    home.reaches(&lost, "expired");
    let lead = crate::showing::cleared(&mut lead);
    until("the pruning", || home.run("ccmail gc --older-than 0").ok().out.contains("deleted") && home.inflight() == 0);
    home.run("ccmail gc --older-than 0").ok();
    home.run(&format!("ccmail status {arrived}")).exits(1);
    let watcher = lead.watch();
    watcher.shows(&format!("Your message {lost} to a0000003 is expired"));
    home.outlast(&lead.id, unhurried::EVENT_GAP);
    assert!(!watcher.out().contains(&arrived));
}

#[test]
fn an_ask_ends_early_once_its_recipient_has_stopped_or_has_answered_in_prose() {
    let home = Home::new();
    let mut lanes = [1, 2].map(|number| Claude::running(&home, number));
    let mut asks = lanes.each_ref().map(|lane| {
        let (watcher, ask) =
            (lane.watch(), home.spawn(&mut home.cmd(&format!("ccsend {} --ask --timeout 1h safe?", lane.id))));
        lane.wake(&watcher.shows("[end of message")).reply("Yes, it is safe");
        ask
    });
    lanes[0].client.take();
    for (ask, why) in asks.iter_mut().zip(["has stopped", "no reply to it. Do not send it again. Read what it said"]) {
        assert_eq!(ask.wait(), 4);
        assert!(ask.err().contains(why), "{}", ask.err());
    }
}

#[test]
fn a_wait_that_times_out_says_what_it_knows() {
    let home = Home::new();
    let lane = Claude::running(&home, 1);
    let wait = || home.run(&format!("ccsend {} --force --wait --timeout 0 hello", lane.id)).exits(4);
    wait().says("has no watcher");
    lane.ask("Bar or line?");
    wait().says("stands at a dialog");
}

#[test]
fn a_sandbox_is_told_that_its_recipient_is_asking_it() {
    let home = Home::new();
    if !home.has_namespaces() {
        return;
    }
    let [lead, lane] = [1, 2].map(|number| Claude::running(&home, number));
    lane.set_status("busy");
    let _asking = home.spawn(&mut lane.cmd(&format!("ccsend {} --force --ask --timeout 1h which?", lead.id)));
    until("the question", || home.run("ccmail log").out.contains("which?"));
    let ask = format!("CLAUDE_CODE_SESSION_ID={} ccsend {} --force --ask --timeout 30 why?", lead.id, lane.id);
    sandboxed(&home, &ask).exits(4).says("is itself waiting for your answer");
}

#[test]
fn two_sessions_that_ask_each_other_are_not_both_left_waiting() {
    let home = Home::new();
    let lanes = [1, 2].map(|number| Claude::running(&home, number));
    let mut asks = [0, 1].map(|own| {
        lanes[own].set_status("busy");
        home.spawn(&mut lanes[own].cmd(&format!("ccsend {} --force --ask --timeout 1h which?", lanes[1 - own].id)))
    });
    let freed = until_some("the end of one", || asks.iter_mut().position(|ask| ask.ended() == Some(4)));
    assert!(asks[freed].err().contains("is itself waiting for your answer"), "{}", asks[freed].err());
}
