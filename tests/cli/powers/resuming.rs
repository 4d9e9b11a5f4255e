//! `ccmail resume` gives a session no more than it was started with.

use crate::claude::Claude;
use crate::util::*;

/// The command with which `resume` would go on with a Claude Code session whose client had `flags`.
fn resumed(flags: &[&str], passed: &str) -> String {
    let home = Home::new();
    let mut session = Claude::stopped_in(&home, 1, ".claude", home.path(""));
    session.human("review this");
    home.sh("mkdir bin; ln -s /bin/sh bin/claude").ok();
    let hook = format!(r#"echo '{{"session_id": "{}"}}' | CLAUDE_PID=$$ ccarm --via socket"#, session.id);
    let script = format!("kill -STOP $$; {hook}; true");
    session.client = Some(home.spawn(home.program("claude").args(["-c", &script, "claude"]).args(flags)));
    until("the client's start", || session.client.as_ref().unwrap().is_stopped());
    session.set_status("idle");
    session.client.as_ref().unwrap().signal(Signal::SIGCONT);
    session.client.as_mut().unwrap().wait();
    home.run(&format!("ccmail resume {} --dry-run --prompt go{passed}", session.id)).ok().out
}

#[test]
fn the_mode_and_the_denied_tools_are_kept() {
    let reviewer = ["--model", "opus", "--disallowedTools", "Write", "Bash(rm *)", "--permission-mode", "plan"];
    let command = resumed(&reviewer, "");
    assert!(command.contains("--disallowedTools Write 'Bash(rm *)' --permission-mode plan"), "{command}");
    let command = resumed(&reviewer, " -- --permission-mode acceptEdits");
    assert!(command.contains("--disallowedTools Write") && !command.contains("plan"), "{command}");
}

#[test]
fn a_flag_that_turns_prompts_off_is_not_repeated() {
    let command = resumed(&["--dangerously-skip-permissions", "--tools", "Read"], "");
    assert!(command.contains("--tools Read") && !command.contains("dangerously"), "{command}");
}
