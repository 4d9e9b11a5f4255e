//! A state or an exit code says all that is known, and no more.

use serde_json::json;

use crate::claude::Claude;
use crate::scenes::*;
use crate::util::*;

/// Queues `body` for the session, and returns the message's id and its spool file.
fn spooled(session: &Claude<'_>, body: &str) -> (String, String) {
    let sent = session.home.cmd(&format!("ccsend {} --force --file - --json", session.id)).feed(body.as_bytes()).ok();
    (sent.field("id"), sent.field("path"))
}

/// Runs `script` as the session's Bash call, and has the model reply to its output.
fn run_in_turn(session: &Claude<'_>, script: &str) {
    let output = session.cmd("sh -c").arg(script).run().ok().out;
    session.tool("Bash", json!({"command": script}), &output).reply("I see");
}

#[test]
fn a_command_that_only_names_the_spool_file_is_no_receipt() {
    let counts_as_seen = |script: &&str| {
        let home = Home::new();
        let session = Claude::running(&home, 1);
        let (id, path) = spooled(&session, "done");
        run_in_turn(&session, &script.replace("FILE", &path));
        home.state(&id) == "seen"
    };
    let scripts = [
        "test -e FILE && echo done",
        "cp FILE copy; echo done",
        "cat FILE >/dev/null && echo done",
        "grep -q . FILE && printf 'done\\n'",
        "head -n 0 FILE; printf \"%s\\n\" done",
        "echo well done >notes; cat notes FILE | head -1",
        "echo done >notes; grep -v FILE notes",
    ];
    assert_eq!(scripts.into_iter().filter(counts_as_seen).collect::<Vec<_>>(), [""; 0]);
}

fn assert_is_a_receipt(script: &str, body: &str) {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let (id, path) = spooled(&session, body);
    run_in_turn(&session, &script.replace("ID", &id).replace("FILE", &path));
    assert_eq!(home.state(&id), "seen");
}

#[test]
fn inbox_as_json_is_a_receipt() {
    assert_is_a_receipt("ccmail inbox --json", "two \"quoted\"\nlines");
}

#[test]
fn show_as_json_is_a_receipt() {
    assert_is_a_receipt("ccmail show ID --json", "two \"quoted\"\nlines");
}

#[test]
fn cat_of_a_body_with_a_byte_order_mark_is_a_receipt() {
    assert_is_a_receipt("cat FILE", "\u{feff}the schema changed\n");
}

#[test]
fn the_raw_text_of_a_body_with_a_byte_order_mark_is_a_receipt() {
    assert_is_a_receipt("ccmail show ID --raw", "\u{feff}the schema changed\n");
}

#[test]
fn one_cat_of_two_files_is_a_receipt_for_both() {
    // Where the first body has no final newline, `cat` joins the second to its last line.
    for ending in ["\n", ""] {
        let home = Home::new();
        let session = Claude::running(&home, 1);
        let [(first, first_path), (second, second_path)] =
            ["the schema changed", "the tests pass"].map(|body| spooled(&session, &format!("{body}{ending}")));
        run_in_turn(&session, &format!("cat {first_path} {second_path}"));
        assert_eq!([home.state(&first), home.state(&second)], ["seen"; 2], "with the ending {ending:?}");
    }
}

/// Hands the session a question from the script `alice`, which the transcript does not show yet. Returns its id.
fn handed(session: &Claude<'_>) -> String {
    let _watcher = session.watch();
    let id = session.home.send(&format!("{} --as alice why", session.id));
    session.home.reaches(&id, "handed");
    id
}

#[test]
fn a_third_partys_reply_does_not_answer_a_message() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let question = handed(&session);
    for sender in ["--as carol", "--from a-plain-shell"] {
        home.send(&format!("alice {sender} --re {question} my-guess"));
        assert_eq!(home.state(&question), "handed", "{sender}");
    }
}

#[test]
fn a_third_partys_reply_is_not_printed_as_the_answer() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let question = handed(&session);
    home.send(&format!("alice --re {question} my-guess"));
    assert_eq!(home.run(&format!("ccmail status {question} --answer --timeout 0")).exits(4).out, "");
}

#[test]
fn the_recipients_reply_to_someone_else_does_not_answer_a_message() {
    let home = Home::new();
    let (session, _carol) = (Claude::running(&home, 1), home.watch("carol"));
    let question = handed(&session);
    session.run(&format!("ccsend carol --re {question} do-you-know")).ok();
    assert_eq!(home.state(&question), "handed");
    session.run(&format!("ccsend alice --re {question} because")).ok();
    assert_eq!(home.run(&format!("ccmail status {question} --answer")).ok().out, "because\n");
}

#[test]
fn a_reply_to_a_preview_leaves_the_unread_text_in_the_inbox() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let id = previewed(&session);
    session.run(&format!("ccsend alice --re {id} will-read-it-later")).ok();
    assert_eq!(column(&session.run("ccmail inbox --json").ok().json(), "id"), [id.as_str()]);
    assert_eq!(home.run(&format!("ccmail status {id} --answer")).ok().out, "will-read-it-later\n");
}

#[test]
fn an_agents_reply_to_mail_that_it_was_never_shown_leaves_that_in_the_inbox() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let id = home.send(&format!("{} --as alice --force why", session.id));
    session.run(&format!("ccsend alice --re {id} a-guess")).ok();
    assert_eq!(column(&session.run("ccmail inbox --json").ok().json(), "body"), ["why"]);
}

#[test]
fn a_preview_in_the_inbox_is_not_final_where_no_receipt_can_come() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let (id, _) = spooled(&session, &"a long line\n".repeat(1000));
    session.cmd("ccmail inbox").env("CLAUDE_CODE_SKIP_PROMPT_HISTORY", "1").run().ok().says("[PREVIEW");
    assert!(!is_final(&home, &id));
}

#[test]
fn wait_does_not_call_a_pruned_message_queued() {
    let home = Home::new();
    let watcher = home.watch("bob --json");
    watcher.signal(Signal::SIGSTOP);
    let mut waiter = home.spawn(&mut home.cmd("ccsend bob --wait --timeout 30 hello"));
    let accepted = waiter.shows("accepted");
    waiter.signal(Signal::SIGSTOP);
    watcher.signal(Signal::SIGCONT);
    watcher.shows("hello");
    until("the release", || home.inflight() == 0);
    home.run("ccmail gc --older-than 0").ok();
    waiter.signal(Signal::SIGCONT);
    assert_eq!(waiter.wait(), 0, "{}", waiter.err());
    let said = waiter.out()[accepted.len()..].to_owned() + &waiter.err();
    assert!(!said.contains("queued") && said.contains("handed"), "{said}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_command_whose_output_cannot_be_written_fails() {
    let home = Home::new();
    let (session, _watcher) = (Claude::running(&home, 1), home.watch("bob"));
    session.human("a needle").reply("found");
    let id = home.send(&format!("{} --force hello", session.id));
    let lines = [
        "ccsend --list",
        "ccread",
        "ccread --doing",
        "ccread a0000001",
        "ccread --all --grep needle",
        "ccmail whoami",
        "ccmail status ID",
        "ccmail show ID",
        "ccmail inbox",
        "ccmail log",
        "ccmail gc",
        "ccmail name api",
        "ccmail setup claude --dry-run",
    ];
    let succeeds = |line: &String| {
        let run = |to: &str| session.cmd("sh -c").arg(format!("{} >{to}", line.replace("ID", &id))).run();
        let failed = run("/dev/full");
        run("out").ok();
        failed.code != 1
    };
    let both_forms = lines.into_iter().flat_map(|line| [line.to_owned(), format!("{line} --json")]);
    assert_eq!(both_forms.filter(succeeds).collect::<Vec<_>>(), [""; 0]);
}

#[cfg(target_os = "linux")]
#[test]
fn help_that_cannot_be_written_fails() {
    let home = Home::new();
    for command in ["ccsend", "ccarm", "ccread", "ccmail"] {
        for flag in ["--help", "--version"] {
            assert!(home.sh(&format!("{command} {flag}")).ok().out.contains(command));
            home.sh(&format!("{command} {flag} >/dev/full")).exits(1).says("No space left");
        }
        home.sh(&format!("{command} --no-such-flag 2>/dev/full")).exits(2);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_send_whose_verdict_cannot_be_written_does_not_say_that_nothing_was_sent() {
    let (home, to) = (Home::new(), uuid(1));
    home.sh(&format!("ccsend {to} --force hello >/dev/full")).ok();
    assert_eq!(column(&drain(&home, &to), "body"), ["hello"]);
}
