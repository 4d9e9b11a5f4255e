//! The user's policy holds: wherever its settings are, in whatever mode, and whatever set-up cannot write.

use serde_json::json;

use crate::claude::Claude;
use crate::util::*;

#[test]
fn local_settings_apply_wherever_the_client_applies_them() {
    for (settings, cwd, state) in [
        ("repo", "repo/src/deep", "refused"),
        ("repo", "lane", "refused"),
        ("repo", "lane/src", "refused"),
        ("", "", "refused"),
        ("", "repo", "handed"),
    ] {
        let home = Home::new();
        let commit = "git -c user.name=dev -c user.email=dev@example.com commit -q --allow-empty -m start";
        home.sh(&format!(
            "git init -q repo; cd repo; {commit}; git worktree add -q ../lane; mkdir -p src/deep ../lane/src"
        ))
        .ok();
        home.write(&format!("./{settings}/.claude/settings.local.json"), r#"{"crossSessionInbound": "refuse"}"#);
        let mut session = Claude::stopped_in(&home, 1, ".claude", home.path(cwd));
        session.start();
        let _watcher = session.watch();
        let sent = home.run(&format!("ccsend {} --json hi", session.id)).ok();
        assert_eq!(sent.err.contains("settings.local.json sets crossSessionInbound"), state == "refused", "{cwd}");
        home.reaches(&sent.field("id"), state);
    }
}

#[test]
fn mail_is_held_wherever_shift_tab_can_reach_bypass() {
    for (flags, earlier_mode, why) in [
        ("--allow-dangerously-skip-permissions", "default", Some("--allow-dangerously-skip-permissions")),
        ("--permission-mode bypassPermissions", "default", Some("--permission-mode bypassPermissions")),
        ("--verbose", "bypassPermissions", Some("since it started")),
        ("--verbose", "default", None),
    ] {
        let home = Home::new();
        let (session, _watcher) = with_monitor(&home, "proj", flags);
        for mode in [earlier_mode, "default"] {
            session.record(json!({"type": "user", "message": {"content": "hi"}, "permissionMode": mode}));
        }
        let sent = home.run(&format!("ccsend {} --json hi", session.id)).ok();
        home.reaches(&sent.field("id"), if why.is_some() { "held" } else { "handed" });
        for said in [sent.err, home.run("ccmail doctor").out] {
            assert_eq!(said.contains("holds its mail"), why.is_some(), "{said}");
            assert!(why.is_none_or(|why| said.contains(why) && said.contains("--accept-in-bypass")), "{said}");
        }
    }
}

#[test]
fn a_read_only_file_leaves_the_rest_to_be_set_up() {
    let home = Home::new();
    home.write("store/settings.json", "{}");
    home.sh("mkdir -p .claude .pi/agent; ln -s ../store/settings.json .claude/; chmod -R a-w store .pi/agent").ok();
    let ran = home.run("ccmail setup claude codex pi --yes").exits(1).says("left 2 read-only files");
    ran.says("settings.json is read-only")
        .says("Bash(ccmail inbox)")
        .says("ccmail.js is read-only")
        .says("session_start");
    assert_eq!(home.read("store/settings.json"), "{}");
    assert!(home.path(".claude/skills/ccmail").exists() && home.read(".codex/hooks.json").contains("--via"));
    home.run("ccmail setup --remove --yes").ok();
    assert!(!home.path(".codex").exists());
    home.sh("chmod -R u+w store .pi").ok();
}

#[test]
fn the_mailbox_is_granted_in_codexs_active_profile() {
    for profile in [
        "[permissions.\"v1.x\"]\nextends = \":workspace\"\n",
        "[permissions]\n\"v1.x\" = { extends = \":workspace\" }\n",
    ] {
        let home = Home::new();
        let before = format!("default_permissions = \"v1.x\"\n{profile}");
        home.write(".codex/config.toml", &before);
        home.run("ccmail setup codex --yes").ok().says("permissions.\"v1.x\".filesystem.\"/");
        let written = home.read(".codex/config.toml");
        assert!(written.contains(".claude/mailbox\" = \"write\""), "{written}");
        home.run("ccmail setup codex --yes").ok().says("nothing to do");
        home.write(".codex/config.toml", format!("# edited\n{written}"));
        home.run("ccmail setup --remove --yes").ok();
        let squeeze = |text: String| text.replace(char::is_whitespace, "");
        assert_eq!(squeeze(home.read(".codex/config.toml")), squeeze(format!("# edited\n{before}")));
    }
}

#[test]
fn a_built_in_codex_profile_is_extended_and_given_back() {
    let home = Home::new();
    let (file, before) = (".codex/ci.config.toml", "default_permissions = \":workspace\" # mine\n");
    home.write(file, before);
    home.run("ccmail setup codex --yes").ok();
    let written = home.read(file);
    assert!(
        written.starts_with("default_permissions = \"ccmail\" # mine\n")
            && written.contains("extends = \":workspace\"")
    );
    home.run("ccmail setup codex --yes").ok().says("nothing to do");
    home.write(file, format!("# edited\n{written}"));
    home.run("ccmail setup --remove --yes").ok();
    assert_eq!(home.read(file), format!("# edited\n{before}"));
}

/// A session whose client has these arguments, and the watcher that its plugin starts.
fn with_monitor<'a>(home: &'a Home, cwd: &str, arguments: &str) -> (Claude<'a>, Running) {
    let mut session = Claude::stopped_in(home, 1, ".claude", home.path(cwd));
    session.client = Some(home.spawn(home.shell("kill -STOP $$").args(arguments.split(' '))));
    until("the client's start", || session.client.as_ref().unwrap().is_stopped());
    session.set_status("idle");
    let watcher = home.armed(&session.id, home.spawn(&mut session.cmd("ccarm --via monitor")));
    (session, watcher)
}

#[test]
fn a_client_that_rewrites_its_registry_entry_is_not_judged_as_an_absent_one() {
    let home = Home::new();
    let mut session = Claude::stopped(&home, 1);
    // A watcher follows only the client that started it.
    let client = "kill -STOP $$; CLAUDE_PID=$$ ccarm --via monitor & echo $! > watcher; wait";
    session.client = Some(home.spawn(home.shell(client).env("CLAUDE_CODE_SESSION_ID", &session.id)));
    until("the client's start", || session.client.as_ref().unwrap().is_stopped());
    session.set_status("idle");
    session.client.as_ref().unwrap().signal(Signal::SIGCONT);
    until("the watcher", || session.run("ccsend --self").code == 0 && home.sh("test -s watcher").code == 0);

    home.write(&session.entry(), "");
    let id = home.send(&format!("{} --force hi", session.id));
    home.outlast(&session.id, unhurried::REWRITE);
    let while_half_written = home.state(&id);
    session.set_status("idle");
    let afterwards = until_some("the watcher's verdict", || Some(home.state(&id)).filter(|state| state != "queued"));
    home.sh("kill $(cat watcher)").ok();
    session.client.as_mut().unwrap().wait();
    assert_eq!([while_half_written, afterwards], ["queued", "handed"]);
}

#[test]
fn doctor_names_each_half_written_entry_whatever_the_mailboxs_state() {
    let home = Home::new();
    let sessions = [1, 2].map(|number| Claude::running(&home, number));
    let entries = sessions.each_ref().map(Claude::entry);
    let levels = || {
        let findings = home.run("ccmail doctor --json").json();
        entries.each_ref().map(|entry| {
            let about_it = findings.iter().find(|one| one["finding"].as_str().unwrap().contains(entry));
            about_it.map(|one| one["level"].as_str().unwrap().to_owned()).unwrap_or_default()
        })
    };
    assert_eq!(levels(), ["", ""]);

    entries.iter().for_each(|entry| _ = home.write(entry, ""));
    assert_eq!(levels(), ["fault", "fault"]);
    home.sh("rm -rf .claude/mailbox && touch .claude/mailbox").ok();
    assert_eq!(levels(), ["fault", "fault"]);
}

#[test]
fn no_command_guesses_the_policy_of_a_client_whose_registry_entry_is_half_written() {
    let home = Home::new();
    let (session, watcher) = with_monitor(&home, "proj", r#"--settings {"crossSessionInbound":"hold"}"#);
    let id = home.send(&format!("{} unwanted", session.id));
    home.reaches(&id, "held");
    drop(watcher);
    let outsider = home.watch(&format!("{} --force", session.id));
    let entry = session.entry();
    home.write(&entry, "");
    // This is not the session's project, so its refusal must not be taken for the session's.
    home.write(".claude/settings.local.json", r#"{"crossSessionInbound": "refuse"}"#);

    let commands = [
        session.cmd("ccmail inbox"),
        session.cmd(&format!("ccmail show {id}")),
        home.cmd(&format!("ccmail inbox --as {}", session.id)),
        home.cmd(&format!("ccarm {} --once", session.id)),
    ];
    at_once(commands, |mut command| command.run().exits(3).says(&entry));
    assert!(!session.run("ccmail log").ok().says(&id).out.contains("unwanted"));
    home.heartbeats(&session.id);
    assert_eq!((home.state(&id).as_str(), outsider.out().as_str()), ("held", ""));
}

#[test]
fn a_caller_knows_its_own_entry_to_be_half_written_in_a_sandbox_and_beside_a_second_client() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let id = home.send(&format!("{} --force hi", session.id));
    let entry = session.entry();
    home.write(&entry, "");
    if home.has_namespaces() {
        let sandboxed = format!("unshare -Urmpf --mount-proc {}/ccmail inbox", bin_dir().display());
        session.run(&sandboxed).exits(3).says(&entry);
    }
    let _second = Claude::running(&home, 1);
    at_once(["ccmail inbox", "ccarm --once"].map(|line| session.cmd(line)), |mut one| one.run().exits(3).says(&entry));
    assert_eq!(home.state(&id), "queued");
}

#[test]
fn a_settings_flag_holds_for_a_sandboxed_command_that_cannot_see_it() {
    for (settings, is_shown) in [(r#"{"crossSessionInbound":"hold"}"#, false), ("{}", true)] {
        let home = Home::new();
        if !home.has_namespaces() {
            return;
        }
        let (session, watcher) = with_monitor(&home, "proj", &format!("--settings {settings}"));
        drop(watcher);
        let path = session.entry();
        let mut entry: serde_json::Value = serde_json::from_str(&home.read(&path)).unwrap();
        entry["pidDomain"] = std::fs::read_link("/proc/self/ns/pid").unwrap().to_str().into();
        home.write(&path, entry.to_string());
        home.send(&format!("{} --force hi", session.id));
        let inbox = session.run(&format!("unshare -Urmpf --mount-proc {}/ccmail inbox", bin_dir().display())).ok();
        assert_eq!(inbox.out.contains("| hi"), is_shown, "{settings}");
    }
}

#[test]
fn an_empty_registry_entry_from_before_its_pid_was_reused_hides_no_client() {
    let home = Home::new();
    let session = Claude::stopped(&home, 1);
    home.send(&format!("{} --force wanted", session.id));
    home.sh(&format!("touch -t 202001010000 .claude/sessions/{}.json", std::process::id())).ok();
    assert!(home.run(&format!("ccmail inbox --as {}", session.id)).ok().out.contains("| wanted"));
}

#[test]
fn a_settings_flag_is_found_from_a_worktree_or_else_mail_is_held() {
    for (file, state) in [("p.json", "refused"), ("gone.json", "held")] {
        let home = Home::new();
        home.write("proj/p.json", r#"{"crossSessionInbound": "refuse"}"#);
        let (session, _watcher) = with_monitor(&home, "proj/.claude/worktrees/lane", &format!("--settings {file}"));
        assert_eq!(home.run(&format!("ccsend {} --wait --timeout 20 --json hi", session.id)).field("state"), state);
    }
}

#[test]
fn a_client_that_started_in_bypass_holds_after_the_default_has_changed() {
    let home = Home::new();
    home.write(".claude/settings.json", r#"{"permissions": {"defaultMode": "bypassPermissions"}}"#);
    let (session, _watcher) = with_monitor(&home, "proj", "--verbose");
    home.write(".claude/settings.json", "{}");
    let ran = home.run(&format!("ccsend {} --wait --timeout 20 --json hi", session.id));
    assert_eq!(ran.says("when it started").field("state"), "held");
}

#[test]
fn doctor_reports_a_project_that_undoes_set_up() {
    let home = Home::new();
    home.run("ccmail setup claude codex --yes").ok();
    home.write("proj/.claude/settings.local.json", r#"{"disableAllHooks": true}"#);
    home.write("proj/.codex/config.toml", "default_permissions = ':workspace'");
    home.sh("cd proj; ccmail doctor").says("turns hooks off").says("cannot write the mailbox").says("extends");
    let elsewhere = home.run("ccmail doctor").out;
    assert!(!elsewhere.contains("turned off") && !elsewhere.contains("cannot write"), "{elsewhere}");
}
