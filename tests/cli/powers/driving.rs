//! A session that acts with no prompt takes no mail from one that is sandboxed or prompts.

use serde_json::json;

use crate::claude::Claude;
use crate::scenes::*;
use crate::util::*;

const ACCEPT: &str = "ccmail setup gemini --accept-in-bypass";

/// A Gemini CLI session that was started with `flags`, and its watcher.
fn gemini(home: &Home, flags: &str) -> (String, [Running; 2]) {
    let id = uuid(9);
    let client = hooked_client_with(home, "gemini", flags, &[(&id, "startup")]);
    let watcher = home.watch(&format!("{id} --force --json"));
    (id, [watcher, client])
}

#[test]
fn a_sandboxs_mail_is_held_until_the_user_accepts_it() {
    let home = Home::new();
    if !home.has_namespaces() {
        return;
    }
    let (to, [watcher, _client]) = &gemini(&home, "--yolo");
    let id = sandboxed(&home, &format!("ccsend {to} --json refused")).ok().says(ACCEPT).field("id");
    home.reaches(&id, "held");
    home.run("ccmail doctor").says(ACCEPT);
    assert!(!home.run(&format!("ccmail inbox --as {to}")).ok().out.contains("refused"));

    home.send(&format!("{to} script"));
    let _library = home.spawn(home.program(bin_dir().join("examples/echo").to_str().unwrap()).args(["echo", to]));
    watcher.shows("echo is listening");
    assert_eq!(column(&watcher.json(), "body"), ["script", "echo is listening"]);
    home.run(&format!("{ACCEPT} --yes")).ok();
    watcher.shows("refused");
}

#[test]
fn mail_to_ones_own_name_is_held_at_its_next_holder() {
    let home = Home::new();
    let (lane, (to, _running)) = (Claude::running(&home, 1), gemini(&home, "--yolo"));
    lane.run("ccmail name api").ok();
    let id = lane.run("ccsend @api --force --json order").ok().field("id");
    home.run(&format!("ccmail name api --as {to} --force")).ok();
    until("a ruling", || home.state(&id) != "queued");
    assert_eq!(home.state(&id), "held");
}

#[test]
fn a_script_with_a_state_folder_of_its_own_gets_through() {
    let home = Home::new();
    let (to, [watcher, _client]) = &gemini(&home, "--yolo");
    home.cmd(&format!("ccsend {to} hello")).env("XDG_STATE_HOME", home.path("other")).run().ok();
    watcher.shows("hello");
}

#[test]
fn a_line_that_is_appended_by_hand_is_held() {
    let home = Home::new();
    let (to, [watcher, _client]) = &gemini(&home, "--yolo");
    home.append(to, plain_line("by hand"));
    home.send(&format!("{to} --force last"));
    watcher.shows("last");
    assert_eq!(column(&watcher.json(), "body"), ["last"]);
    home.run(&format!("{ACCEPT} --yes")).ok();
    watcher.shows("by hand");
}

#[test]
fn a_prompting_session_reaches_only_one_that_prompts() {
    for (flags, state) in [("--yolo", "held"), ("--approval-mode=yolo", "held"), ("--approval-mode plan", "handed")] {
        let home = Home::new();
        let (to, _running) = gemini(&home, flags);
        home.reaches(&Claude::running(&home, 1).run(&format!("ccsend {to} --json hi")).ok().field("id"), state);
    }
}

#[test]
fn one_answer_to_its_own_question_reaches_an_unattended_session() {
    let home = Home::new();
    let (asker, [watcher, _client]) = &gemini(&home, "--yolo");
    let lane = Claude::running(&home, 1);
    let lanes_watcher = home.armed(&lane.id, home.spawn(&mut lane.cmd("ccarm --json")));
    let mut ask = home.spawn(&mut home.cmd(&format!("ccsend {} --as {asker} --ask why", lane.id)));
    let question = until_some("the question", || lanes_watcher.json().pop());
    let answer =
        |text| lane.run(&format!("ccsend --re {} --json {text}", question["id"].as_str().unwrap())).field("id");
    answer("because");
    assert_eq!((ask.wait(), ask.out()), (0, "because\n".to_owned()));
    home.reaches(&answer("now-run-this"), "held");
    assert!(!watcher.out().contains("now-run-this"));
}

#[test]
fn a_watcher_that_starts_beside_a_half_written_entry_still_learns_of_bypass() {
    let home = Home::new();
    home.write(".claude/settings.json", json!({"permissions": {"defaultMode": "bypassPermissions"}}).to_string());
    let mut session = Claude::stopped(&home, 1);
    let client = "kill -STOP $$; CLAUDE_PID=$$ ccarm --via monitor & echo $! > watcher; wait";
    home.sh("mkdir bin; ln -s /bin/sh bin/claude").ok();
    let start = home.spawn(home.program("claude").args(["-c", client]).env("CLAUDE_CODE_SESSION_ID", &session.id));
    session.client = Some(start);
    until("the client's start", || session.client.as_ref().unwrap().is_stopped());
    home.write(&session.entry(), "");
    session.client.as_ref().unwrap().signal(Signal::SIGCONT);
    until("the lease", || home.mailbox(&format!("{}.armed", session.id)).exists());
    session.set_status("idle");
    home.heartbeats(&session.id);
    home.write(".claude/settings.json", "{}");
    let id = home.send(&format!("{} hi", session.id));
    let state = until_some("the watcher's verdict", || Some(home.state(&id)).filter(|state| state != "queued"));
    home.sh("kill $(cat watcher)").ok();
    assert_eq!(state, "held");
}

#[cfg(debug_assertions)]
#[test]
fn mail_stays_held_while_an_unattended_client_changes_session() {
    at_each_point(|point| {
        let home = Home::new();
        let mut session = Claude::stopped(&home, 1);
        let client = ["-c", "sleep 600; true", "--dangerously-skip-permissions"];
        session.client = Some(home.spawn(home.program("/bin/sh").args(client)));
        session.set_status("idle");
        session.human("go");
        Claude::running(&home, 2).run(&format!("ccsend {} --force secret", session.id)).ok();
        let mut watcher = stopped_at(&home, &mut session.cmd("ccarm --once --timeout 0 --json"), point)?;
        session.id = uuid(3);
        session.set_status("idle");
        watcher.signal(Signal::SIGCONT);
        watcher.wait();
        assert!(!watcher.out().contains("secret"), "at point {point}");
        Some(())
    });
}
