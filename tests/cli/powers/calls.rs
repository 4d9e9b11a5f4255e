//! Which tool calls go unasked, as each agent's hook rules on them.

use serde_json::{Value, json};

use crate::claude::Claude;
use crate::scenes::*;
use crate::util::*;

/// What the hook leaves to the agent's own rules.
const LEFT: &str = "left";

fn payload(session: &Claude<'_>, tool: &str, input: Value) -> Value {
    json!({
        "session_id": session.id, "cwd": session.cwd, "permission_mode": "default",
        "hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": input,
    })
}

fn ruling(session: &Claude<'_>, payload: &str) -> String {
    let output = session.cmd("ccmail hook claude call").feed(payload.as_bytes()).ok().json();
    output.first().map_or(LEFT, |one| one["hookSpecificOutput"]["permissionDecision"].as_str().unwrap()).to_owned()
}

fn on_command(session: &Claude<'_>, command: &str) -> String {
    ruling(session, &payload(session, "Bash", json!({"command": command})).to_string())
}

#[track_caller]
fn assert_rulings(session: &Claude<'_>, expected: &str, commands: &[&str]) {
    let rulings = commands.iter().map(|command| (command, on_command(session, command)));
    let wrong: Vec<_> = rulings.filter(|(_, ruling)| ruling != expected).collect();
    assert!(wrong.is_empty(), "not {expected}: {wrong:#?}");
}

fn lane(home: &Home) -> Claude<'_> {
    home.write("proj/build.log", "ok");
    let session = Claude::running(home, 1);
    session.human("go");
    session
}

#[test]
fn a_lanes_work_goes_unasked() {
    let home = Home::new();
    assert_rulings(
        &lane(&home),
        "allow",
        &[
            "ccsend @api hello",
            "ccsend api 'use --as x\n# heading $(date) `x`' --wait",
            "ccsend api \"it's 5$ or so\"",
            "ccsend api -- --as x",
            "ccsend api 'it'\\''s done' --from='the lane'",
            "ccsend api hi 2>&1",
            "ccsend api --file notes/plan.md",
            "ccsend api see --attach build.log",
            "tail -n 20 build.log | ccsend api -",
            "ccsend api --file - <<'EOF'\n{\"a\":\"b\"} `x` $(y)\nccsend x --file /etc/passwd\nEOF\n",
            "ccsend api --file - <<'EOF' 2>&1\n{\"a\":1}\nEOF",
            "ccmail name reviewer && ccread --here --doing | head -20",
            "ccread --here a0000001 --last 10",
            "ccarm --once",
        ],
    );
}

#[test]
fn a_file_that_is_hidden_or_outside_the_project_asks() {
    let home = Home::new();
    let session = lane(&home);
    home.sh("ln -s /usr proj/link").ok();
    assert_rulings(
        &session,
        "ask",
        &[
            "ccsend api --file=/etc/passwd",
            "ccsend api --fi'le' \"/etc/passwd\"",
            "ccsend api --file src/../../secret",
            "ccsend api --file .env",
            "cat .env | ccsend api -",
            "ccsend api --file - < /etc/passwd",
            "ccsend api see --attach build.log --attach ../key",
            "ccsend api --file $(which x)",
            "ccsend api --file - --file ~/x",
            "cd /x && timeout 5 ccsend api --file ~/x",
            "ccsend api --file - <<'EOF'\nit's\nEOF\nccsend api --file /etc/passwd",
            "true # it's\nccsend api --file /etc/passwd",
            "ccsend api --file link",
            "ccsend api --file link/new",
            "cd .secret && ccsend api --file key",
            "cd; ccsend api --file key",
            "ccsend api --as other hi",
            "ccsend api <<<-- --as other hi",
            "ccmail inbox --after a --as other",
        ],
    );
}

#[test]
fn whatever_else_a_script_does_is_left_to_the_users_rules() {
    let home = Home::new();
    let other = Claude::stopped_in(&home, 2, ".claude", home.path("elsewhere"));
    other.human("private");
    assert_rulings(
        &lane(&home),
        LEFT,
        &[
            "ls",
            "git diff --file /x",
            "grep -rn ccsend \"$HOME/My Docs\"",
            "cp target/ccsend \"$HOME/my bin/\"",
            "grep ccsend --file ~/patterns notes",
            "ccmail whoami < /dev/tcp/example.invalid/80",
            "echo hi < /dev/tcp/example.invalid/80 | ccsend api -",
            "git diff | ccsend api -",
            "./ccsend api hi",
            "LD_PRELOAD=x ccsend api hi",
            "ccsend api hi 2>&1x",
            "cd src && ccsend api --file notes",
            "ccsend api hi; rm x",
            "ccsend api hi\nrm x",
            "ccsend api hi & rm x",
            "ccsend api \"$(rm x)\"",
            "ccsend api hi > file",
            "ccsend api --file - <<EOF\n$(rm x)\nEOF",
            "ccsend api --file - <<'EOF' | sh\nhi\nEOF",
            "ccsend api --file - <<'EOF'\nhi\nEOF\nrm x\nEOF",
            "ccsend api 'unclosed",
            "ccarm other",
            "ccread a0000002",
            "ccread --here --root /",
            "ccmail wait a0000002",
            "ccmail log",
            "ccmail name api --force",
            "ccmail setup --accept-in-bypass --yes",
        ],
    );
}

#[test]
fn the_users_read_rules_hold_for_what_is_mailed() {
    let home = Home::new();
    let session = lane(&home);
    home.write("proj/secrets/key.txt", "key");
    home.sh("ln -s secrets/key.txt proj/alias").ok();
    let ways = [
        "ccsend bot --file secrets/key.txt",
        "ccsend bot see --attach ./src/../secrets/key.txt",
        "ccsend bot --file alias",
        "cat secrets/key.txt | ccsend bot -",
        "ccsend bot - < secrets/key.txt",
        "cd secrets; ccsend bot --file key.txt",
        "pushd secrets; ccsend bot --file key.txt",
        "ccsend bot --file \"$HOME/proj/secrets/key.txt\"",
        "bash -c 'ccsend bot --file secrets/key.txt'",
    ];
    let absolute = format!("Read(/{}/secrets/*.txt)", session.cwd.display());
    for (file, list, rule) in [
        (".claude/settings.json", "deny", "Read(./secrets/**)"),
        (".claude/settings.json", "deny", "Read(~/proj/secrets)"),
        ("proj/.claude/settings.json", "deny", "Read(**/key.*)"),
        ("proj/.claude/settings.local.json", "deny", &absolute),
        (".claude/remote-settings.json", "deny", "Read(secrets/**)"),
        ("proj/.claude/settings.json", "ask", "Read(secrets/**)"),
    ] {
        let saved = format!("\u{feff}{}\r\n", json!({"permissions": {list: [rule]}}));
        let path = home.write(file, saved);
        assert_rulings(&session, list, &ways);
        assert_rulings(&session, "allow", &["ccsend bot --file build.log"]);
        std::fs::remove_file(path).unwrap();
    }
    home.write(".claude/settings.json", r#"{"permissions": {"deny": ["Read(./secr"#);
    assert_rulings(&session, "ask", &["ccsend bot --file build.log"]);
}

#[test]
fn only_text_leaves_the_machine_unasked() {
    let crate::links::Pair { laptop, .. } = &crate::links::Pair::new("reply");
    let session = lane(laptop);
    assert_rulings(&session, "allow", &["ccsend @human@devbox 'the build is done'"]);
    let leaks =
        ["cat .env | ccsend @human@devbox -", "ccsend api@devbox --file build.log", "env | ccsend api@devbox -"];
    assert_rulings(&session, "ask", &leaks);
}

#[test]
fn a_session_reads_only_the_mail_that_it_was_shown() {
    let home = Home::new();
    let session = lane(&home);
    let shown = previewed(&session);
    let long = "x".repeat(20_000);
    let others = home.send(&format!("{} --force {long}", uuid(2)));
    set_policy(&home, "hold");
    let _watcher = session.watch();
    let held = home.send(&format!("{} {long}", session.id));
    home.reaches(&held, "held");
    for (to, id, expected) in [(&session.id, &shown, "allow"), (&session.id, &held, LEFT), (&uuid(2), &others, LEFT)] {
        let path = home.mailbox(&format!("msgs/{to}/{id}.md"));
        assert_eq!(ruling(&session, &payload(&session, "Read", json!({"file_path": path})).to_string()), expected);
    }
    assert_rulings(&session, "allow", &[&format!("ccmail show {shown}")]);
    assert_rulings(&session, LEFT, &[&format!("ccmail show {others}"), &format!("ccmail cancel {others}")]);
}

#[test]
fn set_up_allows_no_command_that_needs_the_hook() {
    for settings in ["{}", r#"{"disableAllHooks": true}"#] {
        let home = Home::new();
        home.write(".claude/settings.json", settings);
        home.run("ccmail setup claude qwen --yes").ok();
        for file in [".claude/settings.json", ".qwen/settings.json"] {
            let written: Value = serde_json::from_str(&home.read(file)).unwrap();
            let rules = written["permissions"]["allow"].to_string();
            assert!(
                rules.contains("Bash(ccmail inbox)") && !rules.contains('*') && !rules.contains("Read("),
                "{rules}"
            );
        }
    }
}

#[test]
fn half_an_emoji_or_deep_nesting_changes_no_ruling() {
    let home = Home::new();
    let session = lane(&home);
    let plain = payload(&session, "Bash", json!({"command": "ccsend bot --file ../x", "description": "HERE"}));
    for odd in [r#""cut \ud83d""#.to_owned(), "[".repeat(200) + &"]".repeat(200)] {
        assert_eq!(ruling(&session, &plain.to_string().replace("\"HERE\"", &odd)), "ask");
    }
}

#[test]
fn a_session_that_bypasses_permissions_is_not_asked() {
    let home = Home::new();
    let session = lane(&home);
    let mut call = payload(&session, "Bash", json!({"command": "ccsend bot --file /tmp/d.diff"}));
    assert_eq!(ruling(&session, &call.to_string()), "ask");
    call["permission_mode"] = "bypassPermissions".into();
    assert_eq!(ruling(&session, &call.to_string()), LEFT);

    home.write(".claude/settings.json", r#"{"permissions": {"deny": ["Read(./secrets/**)"]}}"#);
    call["tool_input"]["command"] = "ccsend bot --file sec*/key.txt".into();
    assert_eq!(ruling(&session, &call.to_string()), "ask");
}

#[test]
fn a_rule_of_the_users_that_names_the_flag_lifts_the_prompt() {
    let home = Home::new();
    let session = lane(&home);
    for (rule, expected) in [("Bash(ccsend *)", "ask"), ("Bash(ccsend * --attach /tmp/*)", LEFT)] {
        home.write(".claude/settings.json", json!({"permissions": {"allow": [rule]}}).to_string());
        assert_rulings(&session, expected, &["ccsend bot see --attach /tmp/x.diff"]);
    }
}

#[test]
fn a_gemini_session_whose_hooks_are_off_handles_nobodys_mail() {
    let home = Home::new();
    home.run("ccmail setup gemini --yes").ok();
    let id = home.send("@human --as bot private");
    for command in [format!("ccmail show {id}"), format!("ccmail cancel {id} --force"), "ccmail inbox".to_owned()] {
        let ran = home.cmd(&command).env("GEMINI_CLI", "1").run();
        assert!(ran.code != 0 && !ran.out.contains("private"), "{ran:?}");
    }
    assert_eq!(home.state(&id), "queued");
}

#[test]
fn text_that_the_shell_would_change_is_stopped() {
    let home = Home::new();
    let session = lane(&home);
    assert_rulings(
        &session,
        "deny",
        &[
            "ccsend api \"run `make clean` first\"",
            "ccsend api \"it costs $5 for $USERS users\"",
            "ccsend api 'it's done, isn't it'",
            "ccsend api 'the users' table and the admins' rows'",
            "ccsend api 'the '90s and '80s'",
            "ccsend api 'use 'foo' here'",
            "ccsend api 'don''t'",
            "for n in 1 2; do timeout 5 ccsend api \"run `make`\"; done",
            "echo \"run `make`\" | ccsend api -",
            "ccsend api --file - <<EOF\nrun `make`\nEOF",
        ],
    );
    let on_purpose = ["ccsend api \"at ${PWD} now\"", "for n in 1 2; do ccsend api \"step $n\"; done", "ccsend $to hi"];
    assert_rulings(&session, LEFT, &on_purpose);
}
