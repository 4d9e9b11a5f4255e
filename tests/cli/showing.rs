//! Every command that shows mail to its recipient applies the policy, records first, and knows whether it was read.

use crate::claude::Claude;
use crate::scenes::*;
use crate::util::*;

/// Output that a consumer takes only in part.
#[cfg(target_os = "linux")]
mod unread {
    use std::io::Read;
    use std::process::{Command, Stdio};

    use session_core::platform::{Queue, queued_bytes};

    use super::*;

    /// Runs `command` for a consumer that reads `lines` lines, and hangs up once more has been written.
    fn read_only(home: &Home, command: &mut Command, lines: usize) {
        let mut process = home.spawn_to(command, Some(Stdio::piped()));
        let (mut pipe, mut byte, mut read) = (process.child.stdout.take().unwrap(), [0], 0);
        while read < lines {
            pipe.read_exact(&mut byte).unwrap();
            read += usize::from(byte == [b'\n']);
        }
        until("more output", || queued_bytes(std::os::fd::AsFd::as_fd(&pipe), Queue::Incoming) > Some(0));
        drop(pipe);
        process.wait();
    }

    #[test]
    fn inbox_keeps_the_mail_that_its_reader_did_not_take() {
        for reader in ["ccarm --once --json", "ccmail inbox --json --as"] {
            let (home, to) = (Home::new(), uuid(1));
            let bodies: Vec<String> = (0..20).map(|number| format!("a-{number}")).collect();
            bodies.iter().for_each(|body| drop(home.send(&format!("{to} --force {body}"))));
            read_only(&home, &mut home.cmd(&format!("{reader} {to}")), 1);
            assert_eq!(column(&drain(&home, &to), "body"), bodies[1..], "{reader}");
        }
    }

    #[test]
    fn show_keeps_a_message_that_was_never_read() {
        let (home, to) = (Home::new(), uuid(1));
        let id = home.send(&format!("{to} --force hello"));
        // This session has no transcript, so a hand-over to it is final.
        read_only(&home, home.cmd(&format!("ccmail show {id}")).env("CLAUDE_CODE_SESSION_ID", &to), 0);
        assert_eq!(column(&drain(&home, &to), "body"), ["hello"]);
    }

    #[test]
    fn status_keeps_an_answer_that_was_never_read() {
        let home = Home::new();
        let asker = Claude::running(&home, 1);
        let (question, answer) = answered(&asker);
        read_only(&home, &mut asker.cmd(&format!("ccmail status {question} --answer")), 0);
        assert!(!is_final(&home, &answer));
    }
}

/// A mailbox that fills up, or turns read-only, in the middle of a command.
#[cfg(debug_assertions)]
mod unwritable {
    use super::*;

    /// Runs the recipient's command with the disk failing at each point. `line` is given a question and its answer.
    fn assert_shown_mail_cannot_be_cancelled(line: impl Fn(&str, &str) -> String) {
        for action in ["full", "readonly"] {
            // The last point is past any command's last change.
            for point in (1..=12).chain([1000]) {
                let (home, fault) = (Home::new(), format!("{action}:{point}"));
                let asker = Claude::running(&home, 1);
                let (question, answer) = answered(&asker);
                let ran = asker.cmd(&line(&question, &answer)).env("CCMAIL_FAULT", &fault).run();
                let (shown, cancel) = (ran.out.contains("because"), home.run(&format!("ccmail cancel {answer}")));
                assert!(!shown || cancel.code == 1, "{fault}: {ran:#?} and then {cancel:#?}");
                assert!(shown || !is_final(&home, &answer) || cancel.code == 0, "{fault}: lost by {ran:#?}");
                match point {
                    1 => assert_eq!((shown, cancel.code), (false, 0), "{fault}: {ran:#?}"),
                    1000 => assert_eq!((shown, ran.code), (true, 0), "{fault}: {ran:#?}"),
                    _ => {}
                }
            }
        }
    }

    #[test]
    fn what_inbox_printed_cannot_be_cancelled() {
        assert_shown_mail_cannot_be_cancelled(|_, _| "ccmail inbox".to_owned());
    }

    #[test]
    fn what_show_printed_cannot_be_cancelled() {
        assert_shown_mail_cannot_be_cancelled(|_, answer| format!("ccmail show {answer}"));
    }

    #[test]
    fn what_log_printed_cannot_be_cancelled() {
        assert_shown_mail_cannot_be_cancelled(|_, _| "ccmail log --json".to_owned());
    }

    #[test]
    fn an_answer_that_status_printed_cannot_be_cancelled() {
        assert_shown_mail_cannot_be_cancelled(|question, _| format!("ccmail status {question} --answer --timeout 0"));
    }
}

#[test]
fn an_answer_that_replaces_a_cancelled_one_can_be_fetched_after_its_delivery() {
    let home = Home::new();
    ["asker", "bot"].iter().for_each(|id| _ = drain(&home, id));
    let question = home.send("bot --as asker --force which?");
    let wrong = home.send(&format!("--as bot --re {question} wrong"));
    home.run(&format!("ccmail cancel {wrong}")).ok();
    home.send(&format!("--as bot --re {question} right"));
    assert_eq!(column(&drain(&home, "asker"), "body"), ["right"]);
    let fetched = home.run(&format!("ccmail status {question} --answer --timeout 0")).ok();
    assert_eq!(fetched.out.trim_end(), "right");
}

#[test]
fn what_log_showed_its_recipient_cannot_be_cancelled() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let id = home.send(&format!("{} --force hello", session.id));
    session.run("ccmail log").ok().says("hello");
    home.run(&format!("ccmail cancel {id}")).exits(1).says("too late");
}

#[test]
fn a_plain_shell_reads_history_and_changes_no_state() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let id = home.send(&format!("{} --force hello", session.id));
    home.run("ccmail log").ok().says("hello");
    home.run(&format!("ccmail show {id}")).ok().says("hello");
    home.run(&format!("ccmail cancel {id}")).ok();
}

#[test]
fn a_scripts_line_that_was_cancelled_is_not_delivered() {
    let home = Home::new();
    home.append("bob", plain_line("withdrawn") + &plain_line("kept"));
    let listed = home.run("ccmail log --json").ok().json();
    let id = listed.iter().find(|line| line["body"] == "withdrawn").unwrap()["id"].as_str().unwrap();
    home.run(&format!("ccmail cancel {id}")).ok();
    assert_eq!(column(&drain(&home, "bob"), "body"), ["kept"]);
}

/// The session that goes on after `/clear`, with the forward that the client's hook leaves.
pub fn cleared<'a>(old: &mut Claude<'a>) -> Claude<'a> {
    old.client.take();
    let new = Claude::running(old.home, 2);
    let (old_id, new_id) = (&old.id, &new.id);
    let forward = format!("echo {old_id} >msgs/{new_id}/formerly && echo {new_id} >{old_id}.forward");
    old.home.sh(&format!("umask 077 && cd .claude/mailbox && mkdir -p msgs/{new_id} && {forward}")).ok();
    new
}

/// Asserts that no command that `run` runs prints the body of message `id`, which is "secret".
#[track_caller]
fn assert_withheld(id: &str, run: impl Fn(&str) -> Ran) {
    let lines = ["log", "log --json", "log --thread ID", "show ID", "show ID --raw", "show ID --json", "inbox"];
    let prints = |line: &&str| run(&format!("ccmail {}", line.replace("ID", id))).out.contains("secret");
    assert_eq!(lines.into_iter().filter(prints).collect::<Vec<_>>(), [""; 0]);
    let listed = run("ccmail log --json").ok().json();
    assert_eq!([column(&listed, "id"), column(&listed, "body")], [[id], ["null"]]);
}

#[test]
fn refused_and_held_mail_stays_withheld_after_clear() {
    for policy in ["refuse", "hold"] {
        let home = Home::new();
        let mut old = Claude::running(&home, 1);
        let id = stopped_by_policy(&old, policy);
        let new = cleared(&mut old);
        assert_withheld(&id, |line| new.run(line));
    }
}

#[test]
fn held_mail_stays_withheld_after_a_clear_that_no_hook_recorded() {
    let home = Home::new();
    let mut old = Claude::running(&home, 1);
    let id = stopped_by_policy(&old, "hold");
    old.client.take();
    let new = Claude::running(&home, 2);
    assert_withheld(&id, |line| new.run(line));
}

#[test]
fn mail_that_no_watcher_has_judged_is_withheld_after_clear() {
    let home = Home::new();
    let mut old = Claude::running(&home, 1);
    set_policy(&home, "refuse");
    let id = home.send(&format!("{} --force secret", old.id));
    let new = cleared(&mut old);
    assert_withheld(&id, |line| new.run(line));
}

#[test]
fn cancelled_mail_is_not_shown_after_clear() {
    let home = Home::new();
    let mut old = Claude::running(&home, 1);
    let id = home.send(&format!("{} --force secret", old.id));
    home.run(&format!("ccmail cancel {id}")).ok();
    let new = cleared(&mut old);
    assert_withheld(&id, |line| new.run(line));
}

#[test]
fn refused_mail_is_withheld_from_a_caller_that_may_be_its_recipient() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let id = stopped_by_policy(&session, "refuse");
    let unclear = |line: &str| session.cmd(line).env("CODEX_THREAD_ID", "other").run();
    unclear("ccmail whoami").exits(3);
    assert_withheld(&id, unclear);
}

#[test]
fn a_refused_answer_is_withheld_from_a_caller_that_may_be_the_asker() {
    let home = Home::new();
    let asker = Claude::running(&home, 1);
    set_policy(&home, "refuse");
    let (question, _) = answered(&asker);
    let ran = asker.cmd(&format!("ccmail status {question} --answer")).env("CODEX_THREAD_ID", "other").run();
    assert!(ran.code != 0 && !ran.out.contains("because"), "{ran:#?}");
}

#[cfg(debug_assertions)]
#[test]
fn a_refusal_that_races_a_showing_does_not_end_the_message() {
    let mut outcomes = std::collections::BTreeSet::new();
    at_each_point(|point| {
        let home = Home::new();
        let session = Claude::running(&home, 1);
        let id = home.send(&format!("{} --force hello", session.id));
        set_policy(&home, "refuse");
        let mut refuser = stopped_at(&home, &mut session.cmd("ccmail log"), point)?;
        set_policy(&home, "accept");
        let was_shown = session.run("ccmail log").ok().out.contains("hello");
        refuser.signal(Signal::SIGCONT);
        assert_eq!(refuser.wait(), 0, "at point {point}: {}", refuser.err());
        assert_eq!(is_final(&home, &id), !was_shown, "at point {point}");
        outcomes.insert(was_shown);
        Some(())
    });
    assert_eq!(outcomes, [false, true].into(), "each of the two has to win at some point");
}

#[test]
fn inbox_releases_held_mail_once_the_policy_accepts_it() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    stopped_by_policy(&session, "hold");
    set_policy(&home, "accept");
    assert_eq!(column(&session.run("ccmail inbox --json").ok().json(), "body"), ["secret"]);
}

#[test]
fn show_releases_held_mail_once_the_policy_accepts_it() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let id = stopped_by_policy(&session, "hold");
    set_policy(&home, "accept");
    assert_eq!(session.run(&format!("ccmail show {id} --raw")).ok().out, "secret");
}

#[cfg(target_os = "linux")]
#[test]
fn a_hook_announces_nothing_until_a_one_shot_watchers_output_has_been_seen() {
    let (home, id) = (Home::new(), uuid(1));
    let events = home.write(&format!(".copilot/session-state/{id}/events.jsonl"), "");
    home.sh("mkdir bin && ln -s /bin/sh bin/copilot").ok();
    let hook = format!(r#"echo '{{"sessionId": "{id}"}}' | ccmail hook copilot"#);
    let script = format!(
        "{hook} start; ccsend {id} first; ccarm --once >printed; ccsend {id} second
        {hook} step >before; kill -STOP $$; {hook} step >after; true"
    );
    let mut client = home.spawn(home.program("copilot").args(["-c", &script]).env("COPILOT_AGENT_SESSION_ID", &id));
    until("the first hook", || client.is_stopped());
    assert_eq!(home.read("before"), "");

    let output =
        serde_json::json!({"type": "tool.execution_complete", "data": {"result": {"content": home.read("printed")}}});
    let reply = serde_json::json!({"type": "assistant.message", "data": {"content": "ok"}});
    std::fs::write(events, format!("{output}\n{reply}\n")).unwrap();
    client.signal(Signal::SIGCONT);
    client.wait();
    assert!(home.read("after").contains("ccmail inbox"), "{}", client.err());
}
