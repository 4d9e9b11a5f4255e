//! Who is calling, with real nested processes. No case may name a wrong session.
#![cfg(target_os = "linux")]

use crate::claude::Claude;
use crate::util::*;

/// Shell code by which a process registers itself as a Claude Code client of session `$1`, with start time `$2`.
const REGISTER: &str = r#"register() {
    mkdir -p .claude/sessions
    echo "{\"sessionId\":\"$1\",\"procStart\":\"${2:-$(cut -d' ' -f22 /proc/$$/stat)}\"}" >.claude/sessions/$$.json
    export CLAUDECODE=1 CLAUDE_CODE_SESSION_ID=$1 CLAUDE_PID=$$
}"#;

/// A home where each agent's command is a shell under that name.
fn machine() -> Home {
    let home = Home::new();
    home.sh("mkdir bin && for agent in claude codex pi gemini opencode copilot cursor-agent; do ln -s /bin/sh bin/$agent; done").ok();
    home.write("register", REGISTER);
    home
}

/// Runs `ccmail whoami` under each `(program, set-up)` in turn, the outermost first.
fn whoami(home: &Home, layers: &[(&str, &str)]) -> Ran {
    let innermost = "ccmail whoami --json".to_owned();
    let nest = |inner: String, (program, setup): &(&str, &str)| {
        format!("{program} -c {}", engine::wording::quote(&format!(". ./register; {setup}; {inner}; exit $?")))
    };
    home.sh(&layers.iter().rev().fold(innermost, nest))
}

#[test]
fn one_claim_is_enough_for_each_agent() {
    let home = machine();
    for (variable, agent) in [
        ("CLAUDE_CODE_SESSION_ID", "claude"),
        ("CODEX_THREAD_ID", "codex"),
        ("PI_SESSION_ID", "pi"),
        ("CCMAIL_OPENCODE_SESSION", "opencode"),
        ("GEMINI_SESSION_ID", "gemini"),
        ("COPILOT_AGENT_SESSION_ID", "copilot"),
        ("CURSOR_CONVERSATION_ID", "cursor"),
    ] {
        let ran = home.cmd("ccmail whoami --json").env(variable, "one").run().ok();
        assert_eq!((ran.field("id"), ran.field("agent")), ("one".to_owned(), agent.to_owned()));
        assert!(ran.field("evidence").contains(variable));
    }
    home.run("ccmail whoami").exits(3).says("no agent session");
}

#[test]
fn the_nearer_agent_wins_over_an_inherited_variable() {
    let home = machine();
    let outer = ("claude", "register outer");
    for inner in [
        ("claude", "register inner"),
        ("codex", "export CODEX_THREAD_ID=inner"),
        ("pi", "export PI_SESSION_ID=inner"),
        ("copilot", "export COPILOT_AGENT_SESSION_ID=inner COPILOT_LOADER_PID=$$"),
        ("opencode", "export CCMAIL_OPENCODE_SESSION=inner OPENCODE_PID=$$"),
    ] {
        assert_eq!(whoami(&home, &[outer, inner]).ok().field("id"), "inner", "{inner:?}");
        assert_eq!(whoami(&home, &[inner, outer]).ok().field("id"), "outer", "{inner:?}");
    }
}

#[test]
fn an_inner_agent_with_no_id_of_its_own_is_never_the_outer_one() {
    let home = machine();
    let claude = ("claude", "register outer");
    for layers in [
        [claude, ("gemini", "export GEMINI_CLI=1")],
        [claude, ("opencode", "export OPENCODE=1 OPENCODE_PID=$$")],
        [claude, ("codex", "true")],
        [("pi", "export PI_SESSION_ID=outer"), ("pi", "true")],
    ] {
        whoami(&home, &layers).exits(3).says("candidate: outer").says("--as");
    }
}

#[test]
fn claims_that_cannot_be_ordered_send_nothing() {
    let home = machine();
    let watcher = home.watch("bob");
    let both = |line: &str| home.cmd(line).env("CLAUDE_CODE_SESSION_ID", "one").env("CODEX_THREAD_ID", "two").run();
    for line in ["ccmail whoami", "ccsend bob hi", "ccsend --self", "ccarm"] {
        both(line).exits(3).says("candidate: one (claude)").says("candidate: two (codex)");
    }
    both("ccsend bob --as two --wait hi").ok();
    assert!(watcher.out().starts_with("[message from two]\n[reply with: ccsend two"));
}

#[test]
fn a_reused_pid_is_not_the_session_that_had_it() {
    let home = machine();
    whoami(&home, &[("sh", "register dead 1; unset CLAUDECODE CLAUDE_CODE_SESSION_ID CLAUDE_PID")])
        .exits(3)
        .says("no agent session");
    assert_eq!(whoami(&home, &[("claude", "register real"), ("sh", "(register dead 1)")]).ok().field("id"), "real");
}

#[test]
fn an_unreadable_record_could_hide_a_nearer_session() {
    let home = machine();
    for damage in
        ["echo '{\"sessi' >.claude/sessions/$$.json", "mkfifo .claude/sessions/$$.json", "(register ../../etc)"]
    {
        whoami(&home, &[("claude", "register outer"), ("sh", damage)]).exits(3).says("unreadable");
    }
}

#[test]
fn a_hostile_id_in_the_environment_reaches_no_path() {
    let home = machine();
    for id in ["../../evil", "a b", "$(touch x)", "-rf", "a\nb", &"x".repeat(129)] {
        for line in ["ccmail whoami", "ccarm", "ccmail inbox"] {
            home.cmd(line).env("CLAUDE_CODE_SESSION_ID", id).run().exits(3).says("valid session id");
        }
    }
    assert!(!home.mailbox("").exists());
}

#[test]
fn the_header_carries_the_senders_title_wherever_it_is_in_the_file() {
    let home = Home::new();
    let (watcher, sender, filler) = (home.watch("bob"), Claude::running(&home, 1), "x".repeat(700_000));
    sender
        .human(&filler)
        .title("Plan [TOR-55]\n\x1b[2J")
        .human(&filler)
        .append(serde_json::json!({"type": "ai-title", "aiTitle": "Generated"}));
    sender.run("ccsend bob --wait hi").ok();
    assert!(watcher.out().starts_with("[message from Plan (TOR-55) (2J (a0000001)]\n"), "{}", watcher.out());
    home.cmd("ccsend bob hi").env("CCSEND_FROM", "CI").run().ok();
    watcher.shows("[message from CI]\n[no reply address]\n");
}
