//! Homes that another shell's variable named, and repositories as git sees them.

use serde_json::json;

use super::rollout::Rollout;
use crate::claude::Claude;
use crate::records::json_text;
use crate::util::*;

#[test]
fn a_home_that_was_set_up_is_read_resumed_and_checked_from_any_shell() {
    let home = Home::new();
    let thread = Rollout::with_header(&home, "work/codex", 1, json!({"cwd": home.path("")}));
    thread.turn("add a cart", "added");
    home.write("work/codex/session_index.jsonl", json_text(&[json!({"id": thread.id, "thread_name": "alpha"})]));
    Claude::stopped_in(&home, 2, "work/claude", home.path("")).human("hi");
    let prompt = json!({"role": "user", "content": "hi", "parts": [{"text": "hi"}]});
    home.write("work/pi/sessions/0_pi1.jsonl", json_text(&[json!({"type": "message", "message": prompt})]));
    home.write("work/qwen/projects/p/chats/qwen1.jsonl", json_text(&[json!({"type": "user", "message": prompt})]));
    home.write(
        "work/copilot/session-state/copilot1/events.jsonl",
        json_text(&[json!({"type": "user.message", "data": prompt})]),
    );
    home.write(
        "work/gemini/.gemini/tmp/p/chats/session-1-gemini1.jsonl",
        json_text(&[json!({"sessionId": "gemini1"})]),
    );
    let found = || column(&home.run("ccread --all --json").ok().json(), "agent");
    for (agent, variable) in [
        ("codex", "CODEX_HOME"),
        ("claude", "CLAUDE_CONFIG_DIR"),
        ("pi", "PI_CODING_AGENT_DIR"),
        ("qwen", "QWEN_HOME"),
        ("copilot", "COPILOT_HOME"),
        ("gemini", "GEMINI_CLI_HOME"),
    ] {
        assert!(!found().contains(&agent.to_owned()));
        let folder = home.path("work").join(agent);
        home.cmd(&format!("ccmail setup {agent} --yes")).env(variable, &folder).run().ok();
        let row = home.run(&format!("ccread --agent {agent} --json")).ok();
        let resumed = home.run(&format!("ccmail resume {} --dry-run", row.field("id")));
        resumed.ok().says(&format!("{variable}={} ", folder.display()));
    }
    home.run("ccread alpha").ok().says("added");

    home.write("work/codex/hooks.json", "{}");
    home.run("ccmail setup codex --yes").ok();
    assert!(home.read("work/codex/hooks.json").contains("--via codex"));
    home.run("ccmail setup --remove --yes").ok();
    assert_eq!(found(), [""; 0]);
}

fn project(home: &Home) {
    home.sh("git init -q proj && mkdir -p proj/apps/web && git -C proj -c user.name=d -c user.email=d@e commit -q --allow-empty -m one").ok();
}

#[test]
fn a_folder_is_in_the_repository_that_git_says() {
    let home = Home::new();
    project(&home);
    home.sh("mkdir proj/apps/web/.git && ln -s proj/apps link && git clone -q --bare proj shop.git && git -C shop.git worktree add -q ../tree").ok();
    for (number, folder) in [(1, "proj/apps/web"), (2, "link"), (3, "tree")] {
        Claude::stopped_in(&home, number, ".claude", home.path(folder)).human("hi");
    }
    let here = |folder: &str| {
        let mut ids = column(&home.sh(&format!("cd {folder} && ccread --here --json")).ok().json(), "id");
        ids.sort();
        ids
    };
    for folder in ["proj", "proj/apps/web", "proj/.git"] {
        assert_eq!(here(folder), [uuid(1), uuid(2)], "{folder}");
    }
    assert_eq!(here("shop.git"), [uuid(3)]);
}

#[test]
fn an_empty_dot_git_lifts_no_hold_even_for_a_command_whose_directory_is_gone() {
    let home = Home::new();
    project(&home);
    home.write("proj/.claude/settings.local.json", r#"{"crossSessionInbound": "hold"}"#);
    let mut session = Claude::stopped_in(&home, 1, ".claude", home.path("proj/apps/web"));
    session.start();
    home.sh("mkdir proj/apps/web/.git").ok();
    home.send(&format!("{} --force secret", session.id));
    let old_style_head = "cd proj && git pack-refs --all && ln -sf $(git symbolic-ref HEAD) .git/HEAD";
    for start in ["true", "mkdir gone && cd gone && rmdir ../gone", old_style_head] {
        let inbox = home.sh(&format!(
            "{start}; CLAUDE_CODE_SESSION_ID={} CLAUDE_PID={} ccmail inbox",
            session.id,
            session.pid()
        ));
        assert!(!inbox.says("withheld").out.contains("secret"));
    }
}

#[test]
fn a_default_home_that_is_not_used_beside_another_is_not_set_up_or_missed() {
    for (agent, variable, own_file) in
        [("pi", "PI_CODING_AGENT_DIR", ".pi"), ("claude", "CLAUDE_CONFIG_DIR", ".claude/settings.json")]
    {
        let home = Home::new();
        for folder in ["work", "play"] {
            home.cmd(&format!("ccmail setup {agent} --yes")).env(variable, home.path(folder)).run().ok();
            assert!(home.path(folder).is_dir());
        }
        home.cmd("ccmail doctor").env("PATH", bin_dir()).run().ok().says("is set up");
        home.run(&format!("ccmail setup {agent} --yes")).ok();
        assert!(!home.path(own_file).exists());
    }
}
