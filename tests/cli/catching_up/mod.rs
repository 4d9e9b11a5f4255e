//! Catching up on a session, and finding who did what.

mod checkpoints;
mod commits;
mod life;
mod pages;
mod words;

use serde_json::json;

use crate::claude::Claude;
use crate::util::*;

/// A home whose `proj` is a repository with one commit.
fn home_with_repository() -> Home {
    let home = Home::new();
    home.write(".gitconfig", "[user]\nname = dev\nemail = dev@example.com\n[core]\neditor = true\n");
    home.sh("git init -q -b main proj && cd proj && echo 0 >base && git add base && git commit -qm start").ok();
    home
}

/// Runs `script` in `proj`, as a person does.
fn in_project(home: &Home, script: &str) -> Ran {
    home.shell(script).current_dir(home.path("proj")).run()
}

/// Runs `script` as the session's Bash tool does, and records the call before it and the result after it.
fn run_as_call(session: &Claude<'_>, script: &str) -> String {
    let call = session.call("Bash", json!({"command": script}));
    let ran = session.cmd("sh -c").arg(format!("exec 2>&1\n{script}")).current_dir(&session.cwd).run();
    let content = if ran.code == 0 { ran.out.clone() } else { format!("Exit code {}\n{}", ran.code, ran.out) };
    let result = json!({"type": "tool_result", "tool_use_id": call, "content": content, "is_error": ran.code != 0});
    session.record(json!({"type": "user", "message": {"content": [result]}}));
    ran.out
}

/// A new session that starts with all of `parent`'s records, as `--fork-session` makes one.
fn fork<'a>(parent: &Claude<'a>, number: u32) -> Claude<'a> {
    let made = |session: &Claude<'_>| session.transcript.metadata().unwrap().created().unwrap();
    let fork = until_some("a later time of birth", || {
        let fork = Claude::stopped_in(parent.home, number, ".claude", parent.cwd.clone());
        let is_later = made(&fork) > made(parent) + std::time::Duration::from_millis(2);
        is_later.then_some(()).or_else(|| std::fs::remove_file(&fork.transcript).ok().and(None)).map(|()| fork)
    });
    let records = std::fs::read_to_string(&parent.transcript).unwrap().replace(&parent.id, &fork.id);
    std::fs::write(&fork.transcript, records.replace(r#"uid":"u"#, r#"uid":"copy"#)).unwrap();
    fork
}
