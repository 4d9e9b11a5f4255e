//! An upgrade from the released binaries, which are in the folder that `CCMAIL_RELEASED_BINARIES` names.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::claude::Claude;
use crate::links::Site;
use crate::scenes::*;
use crate::setup::{configured, snapshot};
use crate::util::*;

const BINARIES: [&str; 4] = ["ccsend", "ccarm", "ccread", "ccmail"];

/// A home whose commands are the released ones, until [`upgrade`].
fn released() -> Home {
    let home = Home::new();
    install_released(&home);
    home
}

fn install_released(home: &Home) {
    let folder = PathBuf::from(std::env::var_os("CCMAIL_RELEASED_BINARIES").unwrap());
    fs::create_dir(home.path("bin")).unwrap();
    for name in BINARIES {
        let program = folder.join(name).canonicalize().unwrap();
        std::os::unix::fs::symlink(program, home.path("bin").join(name)).unwrap();
    }
}

fn upgrade(home: &Home) {
    for name in BINARIES {
        fs::remove_file(home.path("bin").join(name)).unwrap();
    }
}

/// What the released `log` says of each message, by id.
fn history(home: &Home) -> Vec<Value> {
    let fields = "id to state final from/id from/label from/agent re thread sent_at path body";
    let values =
        |line: &Value| fields.split(' ').map(|field| line.pointer(&format!("/{field}")).unwrap().clone()).collect();
    let mut lines = home.run("ccmail log --json").ok().json();
    lines.sort_by_key(|line| line["id"].to_string());
    lines.iter().map(values).collect()
}

/// Leaves a message in each state that needs an agent. Returns the sessions whose mail is not final.
fn mail_to_agents(home: &Home) -> [Claude<'_>; 4] {
    let [seeing, previewing, slow, dropping, refusing, holding] =
        [1, 2, 3, 4, 5, 6].map(|number| Claude::running(home, number));
    let watcher = seeing.watch();
    let id = home.send(&format!("{} seen", seeing.id));
    seeing.wake(&watcher.shows("[end of message")).reply("noted");
    home.reaches(&id, "seen");
    previewed(&previewing);

    slow.set_status("busy");
    let _watcher = slow.watch();
    home.reaches(&home.send(&format!("{} handed", slow.id)), "handed");
    home.settings("redeliver_after = 0.1");
    let _watcher = dropping.watch();
    home.reaches(&home.send(&format!("{} unconfirmed", dropping.id)), "unconfirmed");

    stopped_by_policy(&refusing, "refuse");
    stopped_by_policy(&holding, "hold");
    [previewing, slow, dropping, holding]
}

#[test]
#[ignore = "needs CCMAIL_RELEASED_BINARIES"]
fn mail_in_every_state_opens_whole() {
    let (home, to) = (released(), uuid(9));
    let [previewing, slow, dropping, holding] = mail_to_agents(&home);
    let question = home.send(&format!("{to} --as alice --force why"));
    assert_eq!(column(&drain(&home, &to), "body"), ["why"]);
    home.send(&format!("alice --as {to} --re {question} because"));
    home.run(&format!("ccmail cancel {}", home.send(&format!("{to} cancelled")))).ok();
    home.reaches(&home.send(&format!("{to} --ttl 1ms expired")), "expired");
    let large = "large".repeat(4000);
    let [_, withdrawn, _] = ["small", "withdrawn", &large].map(|body| home.send(&format!("{to} {body}")));
    let states: BTreeSet<String> = column(&home.run("ccmail log --json").ok().json(), "state").into_iter().collect();
    assert_eq!(states.len(), 10, "{states:?}");
    let before = history(&home);

    upgrade(&home);
    assert_eq!(history(&home), before);
    home.run("ccmail gc").ok().says("deleted 0 messages");
    home.run(&format!("ccmail cancel {withdrawn}")).ok();
    assert_eq!(column(&drain(&home, &to), "body"), ["small", &large]);
    assert_eq!(home.run(&format!("ccmail status {question} --answer")).ok().out, "because\n");
    set_policy(&home, "accept");
    for (session, start) in [(&previewing, "line 0"), (&slow, "handed"), (&dropping, "unconfirmed")] {
        let fetched = session.run("ccmail inbox --json").ok();
        assert!(fetched.field("body").starts_with(start) && fetched.field("redelivered") == "true", "{fetched:#?}");
    }
    holding.watch().shows("| secret");
}

#[test]
#[ignore = "needs CCMAIL_RELEASED_BINARIES"]
fn names_forwards_keys_and_plain_lines_carry_over() {
    let (home, old, new) = (released(), uuid(1), uuid(2));
    home.run("ccmail name api --as first").ok();
    let keyed = home.send("@api --force --key build-1 keyed");
    home.append("script", plain_line("plain"));
    home.send(&format!("{old} --force before-clear"));
    drop(hooked_client(&home, "gemini", &[(&old, "startup"), (&new, "clear")]));

    upgrade(&home);
    assert_eq!(home.run(&format!("ccsend {old} --force --json after-clear")).ok().field("to"), new);
    assert_eq!(column(&drain(&home, &new), "body"), ["before-clear", "after-clear"]);
    assert_eq!(home.send("@api --force --key build-1 keyed"), keyed);
    home.run("ccmail name api --as next").ok();
    assert_eq!(column(&drain(&home, "next"), "id"), [keyed]);
    assert_eq!(column(&drain(&home, "script"), "body"), ["plain"]);
}

#[test]
#[ignore = "needs CCMAIL_RELEASED_BINARIES"]
fn a_released_watcher_loses_nothing_beside_the_current_commands() {
    let home = released();
    let mut watcher = home.watch("bob --json");
    home.run("ccmail name api --as gone").ok();
    home.send("@api --force named-0");

    upgrade(&home);
    home.send("@api --force named-1");
    home.run("ccmail name api --as bob").ok();
    let mut expected = ["named-0", "named-1"].map(str::to_owned).to_vec();
    let (mut fetched, mut cancelled) = (Vec::new(), Vec::new());
    for round in 0..60 {
        let (body, plain) = (format!("sent-{round}"), format!("plain-{round}"));
        // The watcher wakes at about the moment that the other commands start on the message.
        watcher.signal(Signal::SIGSTOP);
        let id = home.send(&format!("@api --force --key {body} {body}"));
        home.append("bob", plain_line(&plain));
        let start = |line: &str| home.spawn(&mut home.cmd(line));
        let mut cancel = (round % 3 == 0).then(|| start(&format!("ccmail cancel {id}")));
        let mut inbox = (round % 2 == 0).then(|| start("ccmail inbox --as bob --json"));
        let mut gc = start("ccmail gc --older-than 0");
        if let Some(cancel) = cancel.as_mut().filter(|_| round % 4 == 1) {
            cancel.wait();
        }
        watcher.signal(Signal::SIGCONT);
        if let Some(inbox) = &mut inbox {
            assert_eq!(inbox.wait(), 0, "{}", inbox.err());
            fetched.extend(inbox.json());
        }
        assert_eq!(gc.wait(), 0, "{}", gc.err());
        let in_time = cancel.as_mut().is_some_and(|cancel| cancel.wait() == 0);
        if in_time { &mut cancelled } else { &mut expected }.push(body);
        expected.push(plain);
    }
    home.run("ccsend bob --wait end").ok();
    until("the release", || home.inflight() == 0);

    assert_eq!((watcher.ended(), watcher.err()), (None, String::new()));
    assert_nothing_lost(&watcher.json(), &["end".to_owned()]);
    let mut printed: BTreeSet<String> = column(&[watcher.json(), fetched].concat(), "body").into_iter().collect();
    printed.remove("end");
    assert_eq!(printed, expected.into_iter().collect(), "cancelled: {cancelled:?}");
    assert!(!cancelled.is_empty());
}

#[test]
#[ignore = "needs CCMAIL_RELEASED_BINARIES"]
fn a_released_watcher_gets_receipts_and_gives_way_to_a_current_one() {
    let home = released();
    let session = Claude::running(&home, 1);
    session.set_status("busy");
    let mut old = session.watch();

    upgrade(&home);
    let seen = home.send(&format!("{} seen", session.id));
    session.wake(&old.shows("[end of message")).reply("noted");
    until("the release", || home.inflight() == 0);
    assert_eq!(home.state(&seen), "seen");
    home.reaches(&home.send(&format!("{} dropped", session.id)), "handed");
    home.settings("redeliver_after = 0.1");
    let current = session.watch();
    assert_eq!(old.wait(), 0);
    session.set_status("idle");
    let pushed = current.shows("| dropped");
    assert!(pushed.contains("[redelivered") && !pushed.contains(&seen), "{pushed}");
}

#[test]
#[ignore = "needs CCMAIL_RELEASED_BINARIES"]
fn a_released_watcher_does_not_show_what_a_forced_cancel_withdrew() {
    let home = released();
    let watcher = home.watch("bob --json");

    upgrade(&home);
    watcher.signal(Signal::SIGSTOP);
    home.run(&format!("ccmail cancel {} --force", home.send("bob withdrawn"))).ok().says("cancelled");
    watcher.signal(Signal::SIGCONT);
    home.run("ccsend bob --wait kept").ok();
    assert_eq!(column(&watcher.json(), "body"), ["kept"]);
}

#[test]
#[ignore = "needs CCMAIL_RELEASED_BINARIES"]
fn set_up_takes_the_released_wide_rules_out_and_can_still_be_undone() {
    let home = configured();
    home.write(
        "dotfiles/claude.json",
        "\u{feff}{\r\n\t// mine\r\n\t\"permissions\": {\"allow\": [\"Bash(ls *)\"]}\r\n}",
    );
    let before = snapshot(&home);
    install_released(&home);
    home.run("ccmail setup claude codex pi opencode gemini copilot --yes").ok();
    // The first release has no Qwen Code.
    home.run("ccmail setup qwen --yes");
    let wide_rules = || home.sh(r"grep -hE 'Bash\(cc[^)]*\*|Read\(|commandPrefix' -R .claude/*.json .qwen .gemini").out;
    assert!(wide_rules().contains("Bash(ccsend *)"));

    upgrade(&home);
    fs::remove_dir(home.path("bin")).unwrap();
    let all = "ccmail setup claude codex pi opencode gemini copilot qwen --yes";
    home.run(all).ok();
    assert_eq!(wide_rules(), "");
    assert!(home.read(".claude/settings.json").contains("Bash(ls *)"));
    home.run(all).ok().says("nothing to do");
    home.run("ccmail setup --remove --yes").ok();
    assert_eq!(snapshot(&home), before);
}

#[test]
#[ignore = "needs CCMAIL_RELEASED_BINARIES"]
fn with_the_record_lost_remove_brings_back_no_released_file_and_keeps_the_users_rules() {
    let home = released();
    home.write(".claude/settings.json", r#"{"permissions": {"ask": ["Bash(ccsend *--force*)"]}}"#);
    home.sh("ccmail setup claude gemini pi --yes && rm -r .local/state").ok();

    upgrade(&home);
    home.sh("ccmail setup claude gemini pi --yes && ccmail setup --remove --yes").ok();
    assert_eq!(home.sh("find .claude/skills .gemini/policies .pi -type f ! -name SKILL.md").out, "");
    assert!(home.read(".claude/settings.json").contains("Bash(ccsend *--force*)"));
}

#[test]
#[ignore = "needs CCMAIL_RELEASED_BINARIES"]
fn mail_that_was_waiting_reaches_an_unattended_session() {
    let (home, to) = (released(), uuid(1));
    home.send(&format!("{to} --force sent"));
    home.append(&to, plain_line("appended"));

    upgrade(&home);
    let _client = hooked_client_with(&home, "gemini", "--yolo", &[(&to, "startup")]);
    let watcher = home.watch(&format!("{to} --force --json"));
    home.append(&to, plain_line("too late"));
    home.send(&format!("{to} last"));
    watcher.shows("last");
    assert_eq!(
        BTreeSet::from_iter(column(&watcher.json(), "body")),
        ["appended", "last", "sent"].map(str::to_owned).into()
    );
}

#[test]
#[ignore = "needs CCMAIL_RELEASED_BINARIES"]
fn set_up_replaces_a_released_links_process_on_either_side() {
    let (laptop, devbox) = (Site::new(), Site::new());
    [&laptop, &devbox].into_iter().for_each(|site| install_released(site));
    // The first release has no links.
    if laptop.run("ccmail link --help").code != 0 {
        return;
    }
    laptop.add(&devbox, "devbox --as laptop").ok();
    let api = devbox.watch("api --json");
    laptop.run("ccsend api@devbox --wait before").ok();

    for (site, served) in [(&devbox, "laptop"), (&laptop, "")] {
        let old = until_some("the released process", || site.link_process(served));
        upgrade(site);
        site.run("ccmail setup pi --yes").ok();
        laptop.sees_up("devbox");
        until("its successor", || site.link_process(served).is_some_and(|process| process != old));
    }
    laptop.run("ccsend api@devbox --wait after").ok();
    assert_eq!(column(&api.json(), "body"), ["before", "after"]);
}
