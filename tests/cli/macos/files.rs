//! File systems that answer otherwise than ext4 does, and git's relative pointers.

use std::fs::File;

use super::{foreign, has_strace, injected};
use crate::claude::Claude;
use crate::scenes::drain;
use crate::util::*;

/// A home with a repository, `proj`, that has one commit.
fn with_repository() -> Home {
    let home = Home::new();
    home.sh("git init -q proj && git -C proj -c user.name=a -c user.email=a@b commit -q --allow-empty -m x").ok();
    home
}

#[test]
fn a_lost_race_to_create_a_file_is_run_again() {
    let home = Home::new();
    let mut ccarm = foreign("lost-race", home.cmd("ccarm bot --json"));
    let watcher = home.armed("bot", home.spawn(ccarm.env("CCMAIL_LOG", "debug")));
    let id = foreign("lost-race", home.cmd("ccsend bot --as alice --json hello")).run().ok().field("id");
    home.reaches(&id, "handed");
    assert_eq!((column(&watcher.json(), "body"), watcher.err()), (vec!["hello".to_owned()], String::new()));
    assert!(home.read(".local/state/ccmail/trace.log").contains("armed bot"));
}

#[test]
fn a_file_that_can_never_be_created_is_an_error() {
    let home = Home::new();
    if has_strace(&home) {
        let to = uuid(1);
        let send = format!("-P {to}.inbox ccsend {to} --force hello");
        injected(&home, "openat:error=ENOENT", &send).run().exits(1).says("No such file");
    }
}

#[test]
fn a_refused_full_sync_falls_back_to_fsync() {
    // On Linux the first choice is one of two calls, and the fall-back is the second of them.
    for refusal in ["fdatasync:error=EOPNOTSUPP", "fsync:error=EOPNOTSUPP:when=1+2", "fdatasync:error=EINVAL"] {
        let (home, to) = (Home::new(), uuid(9));
        if !has_strace(&home) {
            return;
        }
        Claude::stopped_in(&home, 1, ".claude", home.path("gone")).human("hi").reply("hello");
        // A settings file with a second link is written in place.
        std::fs::hard_link(home.write(".claude/settings.json", "{}"), home.path("backup")).unwrap();
        home.write("long", "word ".repeat(4000));
        for line in [
            &format!("ccsend {to} --force --key once --file long"),
            &format!("ccmail name lane --as {to}"),
            "ccmail rename a0000001 Title",
            "ccmail recover a0000001",
            "ccmail setup claude --yes",
        ] {
            injected(&home, refusal, line).run().ok();
        }
        home.append(&to, "damaged!\n");
        let drained = injected(&home, refusal, &format!("ccarm {to} --json --once")).run().ok().says("set aside");
        assert_eq!(drained.json().len(), 1);
    }
}

#[test]
fn a_failed_sync_is_not_tried_again() {
    let (home, to) = (Home::new(), uuid(1));
    if has_strace(&home) {
        injected(&home, "fdatasync:error=EIO", &format!("ccsend {to} --force hello")).run().exits(1);
        assert!(drain(&home, &to).is_empty());
    }
}

#[test]
fn ids_that_differ_by_case_never_share_mail() {
    let home = Home::new();
    let run = |line: &str| foreign("fold-case", home.cmd(line)).run();
    run("ccarm bob --once --timeout 0").exits(1);
    run("ccsend bob secret").ok();
    for line in ["ccarm Bob --once --timeout 0", "ccmail inbox --as Bob", "ccsend bob --as BOB hi"] {
        assert_eq!(run(line).exits(1).says("differs from bob only by case").out, "", "{line}");
    }
    run("ccsend Bob --force astray").exits(1);
    assert_eq!(column(&run("ccarm bob --json --once").json(), "body"), ["secret"]);

    // A script's line makes an address too, and the refusal must leave nothing that would shut its owner out.
    home.append("Carol", plain_line("hello"));
    run("ccarm carol --once --timeout 0").exits(1).says("only by case");
    run("ccarm Carol --once").ok().says("hello");
}

#[test]
fn ids_that_differ_by_case_are_two_where_the_file_system_tells_them_apart() {
    let home = Home::new();
    let watchers = ["bob", "Bob"].map(|id| (id, home.watch(&format!("{id} --json"))));
    for (id, watcher) in &watchers {
        home.reaches(&home.send(&format!("{id} for-{id}")), "handed");
        assert_eq!(column(&watcher.json(), "body"), [format!("for-{id}")]);
    }
}

#[test]
fn a_uuid_in_capitals_leads_to_its_session_where_case_is_ignored() {
    let home = Home::new();
    let session = Claude::stopped(&home, 1);
    session.human("hi");
    // The first time only the transcript has the id, and then the mailbox has it too.
    for _ in 0..2 {
        let send = home.cmd(&format!("ccsend {} --force --json hello", session.id.to_uppercase()));
        assert_eq!(foreign("fold-case", send).run().ok().field("to"), session.id);
    }
}

#[test]
fn inflight_files_are_released_on_nfs() {
    let home = Home::new();
    let _watcher = home.armed("bot", home.spawn(&mut foreign("nfs", home.cmd("ccarm bot --json"))));
    home.reaches(&home.send("bot hello"), "handed");
    until("the release", || home.inflight() == 0);
}

#[test]
fn a_message_that_is_waited_for_is_not_pruned_on_nfs() {
    let home = Home::new();
    let watcher = home.watch("bot --json");
    let id = home.send("bot hello");
    home.reaches(&id, "handed");
    until("the release", || home.inflight() == 0);
    drop(watcher);
    let body = home.mailbox(&format!("msgs/bot/{id}.md"));
    let pin = File::open(&body).unwrap();
    pin.lock_shared().unwrap();
    home.settings("keep_for = \"0s\"");
    let survives_gc = || foreign("nfs", home.cmd("ccmail gc")).run().ok().code == 0 && body.exists();
    assert!(survives_gc());
    pin.unlock().unwrap();
    assert!(!survives_gc());
}

#[test]
fn commands_that_lock_a_folder_take_turns_on_nfs() {
    let home = with_repository();
    if !has_strace(&home) {
        return;
    }
    for (line, folder) in [("ccmail converge", "proj/.git"), ("ccmail setup claude --yes", "")] {
        let (lock_file, trace) = (home.path(folder).join(".ccmail.lock"), home.write("trace", ""));
        let held = File::create(&lock_file).unwrap();
        held.lock().unwrap();
        let traced = home.cmd(&format!("strace -D -o {} -e trace=flock {line}", trace.display()));
        let mut command = home.spawn(foreign("nfs", traced).current_dir(home.path("proj")));
        until("a wait for the lock", || home.read("trace").contains("EAGAIN") || command.ended().is_some());
        assert_eq!(command.ended(), None, "{line}: {}", command.err());
        held.unlock().unwrap();
        assert_eq!((command.wait(), lock_file.exists()), (0, false), "{line}: {}", command.err());
    }
}

#[test]
fn relative_worktree_pointers_lead_to_their_worktrees() {
    let home = with_repository();
    for tree in ["live", "deleted"] {
        home.run(&format!("git -C proj worktree add -q ../{tree}")).ok();
        home.write(&format!("{tree}/.git"), format!("gitdir: ../proj/.git/worktrees/{tree}\n"));
        home.write(&format!("proj/.git/worktrees/{tree}/gitdir"), format!("../../../../{tree}/.git\n"));
    }
    Claude::stopped_in(&home, 1, ".claude", home.path("live")).human("needle");
    Claude::stopped_in(&home, 2, ".claude", home.path("deleted")).human("needle");
    std::fs::remove_dir_all(home.path("deleted")).unwrap();
    let in_tree = |tree: &str, line: &str| home.cmd(line).current_dir(home.path(tree)).run().ok();

    in_tree("live", "ccmail resume a0000002 --dry-run").says("/proj && claude");
    in_tree("live", "ccmail converge").says("linked 1 session ").says("1 live-worktree session");
    in_tree("proj", "ccmail converge --live-worktrees").says("linked 1 session ");
}
