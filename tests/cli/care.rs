//! Session care. Every command here runs under a check that no transcript's old bytes change.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use serde_json::json;

use crate::claude::Claude;
use crate::util::*;

/// Runs a command, and asserts that every transcript is still there and still starts with the bytes that it had.
#[track_caller]
fn careful(home: &Home, command: &mut Command) -> Ran {
    // A link that `converge --undo` may remove is left out. Its transcript is checked under its first name.
    let listing = home
        .sh("find .claude*/projects -name '*.jsonl' -type f ! \\( -links +1 -path '*-proj/*' ! -path '.claude-*' \\)")
        .out;
    let before: Vec<(PathBuf, Vec<u8>)> =
        listing.lines().map(|path| (home.path(path), fs::read(home.path(path)).unwrap())).collect();
    let ran = command.run();
    for (path, bytes) in before {
        assert!(fs::read(&path).unwrap().starts_with(&bytes), "{} was changed by {command:?}", path.display());
    }
    ran
}

#[track_caller]
fn care(home: &Home, line: &str) -> Ran {
    careful(home, home.cmd(&format!("ccmail {line}")).current_dir(home.path("proj")))
}

fn commit(home: &Home) -> String {
    home.sh("cd proj && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m x && git rev-parse HEAD")
        .ok()
        .out
        .trim()
        .to_owned()
}

/// A home with a repository, and a `claude` that reports how it was started.
fn machine() -> Home {
    let home = Home::new();
    home.sh("git init -q proj").ok();
    commit(&home);
    script(&home, "claude", "echo \"$PWD|$CLAUDE_CONFIG_DIR|$CLAUDE_CODE_SESSION_ID$CLAUDE_CODE_CHILD_SESSION|$*\"");
    home
}

pub fn script(home: &Home, name: &str, body: &str) {
    // Written by another process, so that no thread here holds it open for writing when it is run.
    home.shell(&format!("mkdir -p bin && cat >bin/{name}")).feed(format!("#!/bin/sh\n{body}\n").as_bytes()).ok();
    fs::set_permissions(home.path("bin").join(name), fs::Permissions::from_mode(0o755)).unwrap();
}

fn stranded<'a>(home: &'a Home, number: u32, account: &str) -> Claude<'a> {
    let session = Claude::stopped_in(home, number, account, home.path(&format!("proj/.claude/worktrees/lane{number}")));
    session.human("remember 42").reply("noted");
    session
}

#[test]
fn resume_starts_the_agent_in_its_own_account_and_directory() {
    let home = machine();
    let (session, running) = (stranded(&home, 1, ".claude-work"), Claude::running(&home, 2));
    let mut resume = running.human("hi").cmd("ccmail resume a0000001 --prompt --help");
    // The stand-in writes no transcript, and resume must notice.
    let ran =
        careful(&home, resume.env("CLAUDE_CODE_CHILD_SESSION", "1")).exits(3).says("is gone").says("does not show it");
    assert_eq!(
        ran.out,
        format!(
            "{}|{}||--resume {} --print -- --help\n",
            home.path("proj").display(),
            home.path(".claude-work").display(),
            session.id
        )
    );
    care(&home, "resume a0000001 --dry-run").ok().says("would run: cd ");
    care(&home, "resume a0000001").exits(1).says("needs a terminal");
    care(&home, "resume a0000002 --prompt hi").exits(1).says("is running").says("ccmail adopt");
    Claude::stopped_in(&home, 3, ".claude", home.path("nowhere")).human("hi");
    care(&home, "resume a0000003 --prompt hi").exits(1).says("ccmail recover");
    home.write(
        &format!(".claude-work/projects/{}/{}.jsonl", agents::claude::homes::slug(&home.path("proj")), session.id),
        "",
    );
    care(&home, "resume a0000001 --prompt hi").exits(1).says("older copy");
    home.run("ccmail resume --help").ok().says("speaks as the user");
}

#[test]
fn new_prints_an_id_that_mail_can_be_queued_for() {
    let home = machine();
    let out = care(&home, "new --name lane --prompt go").out;
    let id = out.lines().next().unwrap();
    assert!(out.ends_with(&format!("--session-id {id} --name=lane --print -- go\n")));
    assert_eq!(home.run("ccsend @lane --force --json hi").ok().field("to"), id);
}

#[test]
fn desktop_links_are_encoded_and_handed_to_the_opener() {
    let home = machine();
    let session = stranded(&home, 1, ".claude");
    let link = format!("claude://resume?session={}\n", session.id);
    assert_eq!(care(&home, "open a00000 --print").ok().says("second row").out, link);
    ["open", "wslview"].iter().for_each(|opener| script(&home, opener, "echo \"$@\" >$HOME/opened"));
    care(&home, "open a00000").ok();
    assert_eq!(home.read("opened"), link);
    let printed = home.cmd("ccmail new --desktop --print --prompt").arg("a&b=c é#").current_dir("/").run().ok().out;
    assert_eq!(printed, "claude://code/new?q=a%26b%3Dc%20%C3%A9%23&folder=%2F\n");
    care(&home, "open local_0b1c").exits(1).says("Claude Desktop's own ids");
    home.write(".pi/agent/sessions/x/1_pi-session.jsonl", "{\"type\":\"session\"}\n");
    ["open pi-session", "rename pi-session x", "recover pi-session", "adopt pi-session"]
        .iter()
        .for_each(|line| drop(care(&home, line).exits(1).says("is for Claude Code")));
}

#[test]
fn rename_appends_one_record_even_after_a_torn_line_or_beside_a_writer() {
    let home = machine();
    let session = stranded(&home, 1, ".claude");
    let read = || fs::read_to_string(&session.transcript).unwrap();
    fs::write(&session.transcript, read() + "{\"type\":\"us").unwrap();
    let before = read();
    care(&home, "rename a00000 New\"one --dry-run").ok();
    care(&home, "rename a00000 New\"one").ok().says("sidebar");
    care(&home, "rename a00000 New\"one").ok().says("already");
    assert_eq!(
        read(),
        format!("{before}\n{}\n", json!({"type": "custom-title", "customTitle": "New\"one", "sessionId": session.id}))
    );
    care(&home, "rename a00000 two\nlines").exits(2);

    std::thread::scope(|scope| {
        let renamer =
            scope.spawn(|| (0..10).for_each(|number| drop(care(&home, &format!("rename a00000 t{number}")).ok())));
        while !renamer.is_finished() {
            session.reply(&home.run("ccmail --version").out.repeat(500));
        }
    });
    assert_eq!(
        column(&json_lines(&read()[before.len() + 1..]), "type").iter().filter(|kind| *kind == "custom-title").count(),
        11
    );
}

#[test]
fn recover_changes_only_each_records_own_cwd() {
    let home = machine();
    let session = stranded(&home, 1, ".claude-work");
    let (old, new) = (session.cwd.to_str().unwrap(), home.path("proj"));
    let odd = |cwd: &str| {
        let nested =
            format!("{{\"x\":{{\"cwd\":\"{old}\"}}, \"n\": 1.50, \"s\":\"\\ud83d\\/\", \"cwd\" : \"{cwd}\" }}\r\n");
        [
            nested.as_bytes(),
            b"{\"bad\":\"\xff\",\"cwd\":\"",
            cwd.as_bytes(),
            b"\"}\n\0\0\n",
            format!("{{\"cwd\":\"{old}\",\"cut").as_bytes(),
        ]
        .concat()
    };
    let records = fs::read_to_string(&session.transcript).unwrap();
    fs::write(&session.transcript, [records.as_bytes(), &odd(old)].concat()).unwrap();

    fs::create_dir_all(old).unwrap();
    care(&home, "recover a00000").exits(1).says("still exists");
    fs::remove_dir(old).unwrap();
    care(&home, "recover a00000 --into missing").exits(1);
    let copy = PathBuf::from(care(&home, "recover a00000 --dry-run --json").ok().field("transcript"));
    assert!(copy.starts_with(home.path(".claude")) && !copy.exists());
    care(&home, "recover a00000").ok();
    care(&home, "recover a00000").ok().says("already");
    assert_eq!(
        fs::read(&copy).unwrap(),
        [records.replace(old, new.to_str().unwrap()).as_bytes(), &odd(new.to_str().unwrap())].concat()
    );
    home.program("touch").arg(&session.transcript).run().ok();
    assert_eq!(home.run("ccread --json").field("transcript"), copy.to_str().unwrap());
}

#[test]
fn converge_links_what_is_out_of_sight_and_undo_never_takes_a_last_name() {
    let home = machine();
    home.sh("cd proj && git worktree add -q ../live && git worktree add -q ../removed").ok();
    let at = |number, account, folder| {
        let session = Claude::stopped_in(&home, number, account, home.path(folder));
        session.human("hi");
        session
    };
    let (deleted, other, live, removed) = (
        stranded(&home, 1, ".claude"),
        at(2, ".claude-work", "proj"),
        at(3, ".claude", "live"),
        at(4, ".claude", "removed"),
    );
    let (own, _, _) = (
        at(5, ".claude", "proj"),
        at(6, ".claude", "proj/.claude/worktrees/agent-a1b2"),
        at(7, ".claude", "unrelated"),
    );
    let link = |session: &Claude<'_>| own.transcript.with_file_name(session.transcript.file_name().unwrap());
    let is_linked = |session: &Claude<'_>| {
        link(session).metadata().is_ok_and(|meta| meta.ino() == session.transcript.metadata().unwrap().ino())
    };
    fs::write(deleted.transcript.with_extension("live.jsonl"), "").unwrap();
    home.write(deleted.transcript.with_extension("").join("subagents/agent-1.jsonl").to_str().unwrap(), "");
    let colliding = stranded(&home, 8, ".claude");
    fs::write(link(&colliding), "{}\n").unwrap();

    care(&home, "converge --dry-run").ok().says("would link 2");
    assert!(!is_linked(&deleted));
    let left_out =
        "left out 2 live-worktree sessions, 1 subagent-worktree session, 1 subagents/ file, 1 .live.jsonl file";
    care(&home, "converge")
        .ok()
        .says("linked 2 sessions")
        .says(left_out)
        .says("another file is at")
        .says("fails from an unrelated directory");
    assert_eq!(care(&home, "converge --quiet").ok().out, "");
    home.sh("cd proj && git worktree remove ../removed").ok();
    care(&home, "converge").ok().says("linked 1 session ");
    assert_eq!([&deleted, &other, &removed, &live].map(is_linked), [true, true, true, false]);
    care(&home, "converge --live-worktrees").ok().says("only one of its two pickers");

    care(&home, "resume a0000002 --dry-run").ok().says("CLAUDE_CONFIG_DIR=").says(".claude-work");
    home.run("ccmail resume a0000004 --dry-run").ok().says("/proj && claude");

    fs::rename(&deleted.transcript, home.path("backup")).unwrap();
    care(&home, "converge --undo").ok().says("removed 3 links").says("last name");
    care(&home, "converge --undo").ok().says("removed 0 links");
    assert_eq!(
        [&deleted, &other, &live, &own, &colliding].map(|session| link(session).exists()),
        [true, false, false, true, true]
    );
}

#[test]
fn converge_skips_another_filesystem() {
    let home = machine();
    stranded(&home, 1, ".claude-work");
    if home.has_namespaces() {
        careful(
            &home,
            home.cmd("unshare -Urm sh -c").arg("mount --bind .claude-work .claude-work && cd proj && ccmail converge"),
        )
        .ok()
        .says("another filesystem")
        .says("linked 0");
    }
}

#[cfg(debug_assertions)]
#[test]
fn a_kill_at_any_point_harms_no_transcript_and_a_second_run_finishes() {
    for (line, finished) in [
        ("rename a00000 title", "title"),
        ("recover a00000", "[2 copies]"),
        ("converge", "lane1"),
        ("checkpoint a00000", "lane1"),
    ] {
        for action in ["kill", "tear"] {
            let attempt = |point: &u32| {
                let home = machine();
                stranded(&home, 1, ".claude");
                let mut command = home.cmd(&format!("ccmail {line}"));
                let killed = careful(
                    &home,
                    command.current_dir(home.path("proj")).env("CCMAIL_FAULT", format!("{action}:{point}")),
                )
                .code
                    == -9;
                assert_eq!(home.run("ccread a00000 --json").ok().json().len(), 2);
                care(&home, line).ok();
                home.run("ccread").says(finished);
                care(&home, "converge --undo").ok();
                assert_eq!(home.sh("find .claude/projects -name '*.jsonl' -links +1").out, "");
                killed
            };
            assert!((1..).take_while(attempt).count() > 0, "{line}");
        }
    }
}

const ADOPT: &str = "adopt a0000001 --prompt hi --allow-foreign-session";

/// Gives later children the default action for the signals that `adopt` sends.
///
/// A script's background job starts with SIGINT ignored. Its children inherit that, and a shell cannot trap a signal
/// that was ignored on entry. A handler is reset by `exec` instead, so this installs one that acts as the default does.
fn stop_ignoring_signals() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        signal_hook::flag::register_conditional_default(signal as i32, Arc::new(true.into())).unwrap();
    }
}

/// An idle session whose client is a shell that runs `body`.
fn client<'a>(home: &'a Home, body: &str) -> Claude<'a> {
    stop_ignoring_signals();
    let mut session = Claude::stopped(home, 1);
    home.sh("rm -f ready; [ -p never ] || mkfifo never").ok();
    // Every process here blocks on a pipe that the client holds open, and so ends with it.
    let waiting = format!("{body}\n: >ready; while :; do read line <&3; done");
    session.client = Some(home.spawn(&mut home.shell(&format!("exec 3<>never; {waiting}"))));
    until("the client", || home.path("ready").exists());
    session.human("hello").reply("done").set_status("idle");
    session
}

#[test]
fn adopt_names_each_veto_and_leaves_the_client_alone() {
    let home = machine();
    let mut session = client(&home, "");
    for flag in ["--force", "--yes"] {
        care(&home, &format!("adopt a0000001 --prompt hi {flag}")).exits(1).says("--allow-foreign-session");
    }
    care(&home, "adopt a0000001 --dry-run").ok().says("would end process");
    careful(&home, &mut session.cmd(&format!("ccmail {ADOPT}"))).exits(1).says("runs this command");
    for (status, code, reason) in [
        ("busy", 1, "status is busy"),
        ("waiting", 1, "status is waiting"),
        ("shell", 1, "no ccmail monitor"),
        ("novel", 3, "cannot tell"),
    ] {
        session.set_status(status);
        care(&home, &format!("{ADOPT} --force")).exits(code).says(reason);
    }
    session.set_status("idle");
    session.call("Bash", json!({"command": "make"}));
    session.record(json!({"type": "user", "timestamp": "2099-01-01T00:00:00Z", "message": {"content": "later"}}));
    care(&home, ADOPT).exits(1).says("a tool call is open: Bash make").says("status is stale");
    assert_eq!(session.client.as_mut().unwrap().ended(), None);

    drop(session);
    // Neither a path with "mcp" in it nor a server's command inside a tool's shell makes a child a server.
    home.write("proj/.mcp.json", json!({"mcpServers": {"x": {"command": "sh"}}}).to_string());
    let mut session = client(&home, "mkdir mcp-demo; cat mcp-demo/../never 3<&- & sh -c 'read x <never; :' 3<&- &");
    until("the vetoes", || care(&home, "adopt a0000001 --dry-run").err.matches("child process").count() == 2);
    care(&home, ADOPT).exits(1).says("cat mcp-demo");
    session.human("one more thing");
    care(&home, ADOPT).exits(1).says("status is stale");
    assert_eq!(session.client.as_mut().unwrap().ended(), None);
}

#[test]
fn adopt_allows_for_our_watcher_and_servers_and_escalates_its_signals() {
    let home = machine();
    home.sh("ln -s /bin/cat bin/caffeinate; ln -s /bin/cat bin/docs-server").ok();
    home.write(
        ".claude.json",
        json!({"mcpServers": {"docs": {"command": "docs-server", "args": ["never"]}}}).to_string(),
    );
    let body = "trap 'echo INT >>signals' INT; trap 'echo TERM >>signals' TERM
        caffeinate never 3<&- & docs-server never 3<&- & ccarm lane --timeout 60 3<&- >mail & echo $! >watcher";
    let mut session = client(&home, body);
    session.set_status("shell");
    until("the children", || care(&home, "adopt a0000001 --dry-run").code == 0);
    care(&home, ADOPT).says("ended process").says(&format!("--resume {}", session.id));
    assert_eq!((session.client.as_mut().unwrap().wait(), home.read("signals")), (-9, "INT\nTERM\n".to_owned()));
    home.sh("kill $(cat watcher)").ok();
    care(&home, ADOPT).exits(1).says("ccmail resume");
}

#[test]
fn checkpoints_grow_with_the_session() {
    let home = machine();
    let session = Claude::stopped(&home, 1);
    let notes = || home.sh("git -C proj rev-parse -q --verify refs/notes/ccmail").out;
    let take = || {
        let line = care(&home, "checkpoint a00000 --json").ok().json().remove(0);
        json!([line["first_new_turn"], line["turns"], line["usage"]["input_tokens"], line["changed"]])
    };
    session.human("one").reply("two").human("three");
    let first = commit(&home);
    care(&home, "checkpoint a00000 --dry-run").ok();
    assert_eq!(notes(), "");
    assert_eq!(take(), json!([1, 3, 100, true]));
    let before = notes();
    assert_eq!((take(), notes()), (json!([1, 3, 100, false]), before));
    session.reply("four").human("five").reply("six");
    let second = commit(&home);
    assert_eq!(take(), json!([4, 6, 200, true]));

    fs::write(&session.transcript, fs::read_to_string(&session.transcript).unwrap().replace("five", "5")).unwrap();
    commit(&home);
    assert_eq!(take(), json!([1, 6, 300, true]));
    fs::remove_file(&session.transcript).unwrap();
    for (commit, turns) in [(&first, 3), (&second, 6)] {
        let read = |flags: &str| {
            home.cmd(&format!("ccread --commit {}{flags}", &commit[..8])).current_dir(home.path("proj")).run().ok()
        };
        assert_eq!(
            column(read(" --json").json()[0]["conversation"].as_array().unwrap(), "text"),
            ["one", "two", "three", "four", "five", "six"][..turns]
        );
        read("").says(&format!("turns 1–{turns}")).says("human: three");
    }

    home.sh("git -C proj update-ref -d refs/notes/ccmail").ok();
    Claude::stopped(&home, 1).human("again");
    assert_eq!(
        careful(&home, session.cmd("ccmail checkpoint --json").current_dir(home.path("proj"))).ok().field("base"),
        "null"
    );
    home.run("ccmail checkpoint a00000").exits(1).says("git repository");
}
