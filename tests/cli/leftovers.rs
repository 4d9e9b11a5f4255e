//! Nothing of the user's is left behind, lost, or changed on its way.

use serde_json::json;

use crate::claude::Claude;
use crate::util::*;

#[test]
fn a_deleted_transcripts_text_leaves_the_cache() {
    for command in ["ccmail gc", "ccmail setup --remove --yes"] {
        let home = Home::new();
        let session = Claude::stopped(&home, 1);
        session.human("my token is swordfish").reply("noted");
        home.run("ccmail setup claude --yes").ok();
        home.run("ccread --all --grep swordfish").ok();
        home.run("ccread").ok();
        std::fs::remove_file(&session.transcript).unwrap();
        home.sh("grep -rla swordfish .cache").ok();
        home.run(command).ok();
        assert_eq!(home.sh("grep -rla swordfish .").out, "", "{command}");
    }
}

#[test]
fn text_that_was_masked_is_not_found() {
    let home = Home::new();
    let session = Claude::stopped(&home, 1);
    let fill = || (0..400).for_each(|_| _ = session.human(&"filler ".repeat(100)).reply("ok"));
    fill();
    session.human("the key is swordfish");
    fill();
    home.run("ccread --all --grep swordfish").ok();
    let masked = std::fs::read_to_string(&session.transcript).unwrap().replace("swordfish", "XXXXXXXXX");
    std::fs::write(&session.transcript, masked).unwrap();
    session.human("go on");
    assert_eq!(home.run("ccread --all --grep swordfish").exits(1).out, "");
    home.run("ccread --all --grep XXXXXXXXX").ok().says("the key is XXXXXXXXX");
}

#[test]
fn a_relative_xdg_folder_is_ignored() {
    let home = Home::new();
    let session = Claude::stopped(&home, 1);
    session.human("private words").reply("ok");
    home.sh("mkdir proj").ok();
    for value in ["~/.cache", "cache", "."] {
        let read = format!("ccread --all --grep private && ccread {} --new", session.id);
        let variables = ["XDG_CACHE_HOME", "XDG_STATE_HOME"].map(|name| (name, value));
        home.shell(&read).current_dir(home.path("proj")).envs(variables).run().ok();
        assert_eq!(home.sh("ls -A proj").out, "", "{value}");
    }
}

#[test]
fn set_up_of_a_large_settings_file_can_be_undone() {
    let home = Home::new();
    let settings = json!({"env": {"BIG": "x".repeat(9_000_000)}}).to_string();
    home.write(".claude/settings.json", &settings);
    home.run("ccmail setup claude --yes").ok();
    home.run("ccmail setup --remove --yes").ok();
    assert!(home.read(".claude/settings.json") == settings);
}

#[test]
fn an_answer_typed_into_the_frames_reply_line_arrives_as_typed() {
    let home = Home::new();
    let (asker, watcher) = (home.watch("asker --json"), home.watch("bot"));
    home.send("bot --as asker how");
    let frame = watcher.shows("[end of message");
    let line = frame.split("reply with: ").nth(1).unwrap().split(']').next().unwrap();
    let answer = "run `touch ran` with $words";
    home.sh(&(line.replace("...", answer) + " --as bot")).ok();
    assert_eq!(until_some("the answer", || asker.json().pop())["body"], answer);
    assert!(!home.path("ran").exists());
}

#[test]
fn a_command_in_a_hint_holds_the_whole_text_or_none_of_it() {
    let home = Home::new();
    let long = format!("Steps:\n1. {}\n2. Do NOT deploy.", "check the migration ".repeat(14));
    let hint = home.cmd("ccmail send @human").arg(&long).run().exits(2).says("ccsend").err;
    assert_eq!(hint.contains("migration"), hint.contains("Do NOT deploy."), "{hint}");
    home.run("ccmail send @human short").exits(2).says("ccsend @human short");
}

#[test]
fn a_usage_error_escapes_what_it_quotes() {
    let home = Home::new();
    for command in ["ccmail", "ccmail show", "ccmail rename one", "ccread --agent", "ccsend @human hi --ttl"] {
        let error = home.cmd(command).arg("x\x1b]0;title\x07\u{202e}").run().err;
        assert!(!error.is_empty() && !error.contains(['\x1b', '\x07', '\u{202e}']), "{command}: {error:?}");
    }
}

/// Every `command` or `bash` of a hook or monitor in `value`.
fn commands_in(value: &serde_json::Value) -> Vec<String> {
    let own = ["command", "bash"].into_iter().filter_map(|key| value.get(key)?.as_str().map(str::to_owned));
    let inner =
        value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|map| map.values()));
    own.chain(inner.flat_map(commands_in)).collect()
}

/// Sets `agents` up from a copy of the binaries, and deletes the copy.
fn set_up_and_delete(home: &Home, agents: &str) {
    let binaries = ["ccmail", "ccarm", "ccsend", "ccread"].map(|name| bin_dir().join(name));
    home.sh("mkdir bin").ok();
    home.program("cp").args(binaries).arg("bin").run().ok();
    home.sh(&format!("ccmail setup {agents} --yes && rm -r bin")).ok();
}

#[test]
fn every_hook_is_silent_once_the_binaries_are_gone() {
    let home = Home::new();
    set_up_and_delete(&home, "claude codex gemini qwen copilot");
    let files = home.sh("grep -rl --include='*.json' /bin/cc .claude .codex .gemini .qwen .copilot").ok().out;
    let commands: Vec<String> =
        files.lines().flat_map(|file| commands_in(&serde_json::from_str(&home.read(file)).unwrap())).collect();
    assert!(commands.len() > 10, "{commands:?}");
    for command in commands {
        let ran = home.shell(&command).feed(b"{}").ok();
        assert_eq!(ran.out + &ran.err, "", "{command}");
    }
}

#[test]
fn set_up_mends_a_folder_that_came_from_another_machine() {
    let (here, there) = (Home::new(), Home::new());
    set_up_and_delete(&there, "claude codex gemini pi");
    for folder in [".claude", ".codex", ".gemini", ".pi"] {
        here.copy(&there.path(folder), folder);
    }
    here.run("ccmail setup claude codex gemini pi --yes").ok();
    let stale = format!("grep -rlF {}/bin .claude .codex .gemini .pi", there.path("").display());
    assert_eq!(here.sh(&stale).out, "");
}
