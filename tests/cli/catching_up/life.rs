//! A session is one thing through `/clear`, its branches and its worktrees.

use serde_json::json;

use super::*;
use crate::sessions::rollout::Rollout;
use crate::showing::cleared;

fn on_branch(session: &Claude<'_>, branch: &str) {
    session.record(json!({"type": "user", "gitBranch": branch, "message": {"content": "go"}}));
}

/// The session that `old`'s client has open next, with no hook to record it.
fn reopened<'a>(old: &mut Claude<'a>) -> Claude<'a> {
    let mut new = Claude::stopped(old.home, 2);
    new.client = old.client.take();
    new.set_status("idle");
    new
}

#[test]
fn a_follower_goes_on_after_clear() {
    for has_hook in [true, false] {
        let home = Home::new();
        let mut old = Claude::running(&home, 1);
        old.human("before the wipe");
        let follower = home.spawn(&mut home.cmd("ccread a0000001 --follow --json"));
        follower.shows("before the wipe");
        home.run("ccmail name lane --as a0000001").ok();
        let new = if has_hook { cleared(&mut old) } else { reopened(&mut old) };
        new.human("<command-name>/clear</command-name>");
        assert_eq!(
            home.run("ccread a0000001").ok().err.contains(&format!("the rest with: ccread {}", new.id)),
            has_hook
        );
        new.human("after the wipe");
        follower.shows("after the wipe");
        assert_eq!(follower.json().last().unwrap()["session"], new.id);
        assert!(follower.err().contains(&format!("goes on as {}", new.id)));
    }
}

#[test]
fn a_title_means_the_latest_id_of_a_cleared_session() {
    let home = Home::new();
    let mut old = Claude::running(&home, 1);
    old.title("Ingest").human("before").run("ccmail name lane").ok();
    let mut new = cleared(&mut old);
    new.title("Ingest").human("after");
    new.client.take();
    assert_eq!(
        home.run("ccread Ingest --json").ok().says(&format!("that part with: ccread {}", old.id)).field("text"),
        "after"
    );
    assert_eq!(home.run("ccmail rename Ingest Ingested --json").ok().field("id"), new.id);
}

#[test]
fn a_follower_stays_behind_when_the_client_resumes_another_session() {
    let home = Home::new();
    let mut old = Claude::running(&home, 1);
    old.human("the first task");
    let follower = home.spawn(&mut home.cmd("ccread a0000001 --follow"));
    follower.shows("the first task");
    let other = reopened(&mut old);
    other.human("another task");
    until("the notice", || follower.err().contains("its client has opened another session"));
    old.human("back again");
    assert!(!follower.shows("back again").contains("another task"));
}

#[test]
fn a_kept_worktree_stays_the_sessions_until_it_works_elsewhere() {
    let home = home_with_repository();
    in_project(&home, "git worktree add -q .claude/worktrees/tor-55").ok();
    let (session, worktree) = (Claude::stopped(&home, 1), home.path("proj/.claude/worktrees/tor-55"));
    let directory = || home.run("ccread --json").ok().field("cwd");
    session.human("in the main checkout");
    session.append(json!({"type": "relocated", "relocatedCwd": worktree}));
    session.append(json!({"type": "worktree-state", "worktreeSession": {"worktreePath": worktree}}));
    session.record(json!({"type": "user", "cwd": worktree.join("src"), "message": {"content": "half done"}}));
    session.append(json!({"type": "relocated", "relocatedCwd": session.cwd}));
    session.append(json!({"type": "worktree-state", "worktreeSession": null}));
    assert_eq!(directory(), worktree.to_str().unwrap());
    home.run("ccread tor-55").ok().says("half done");
    home.run("ccmail resume tor-55 --dry-run").ok().says("worktrees/tor-55 && claude --resume");

    in_project(&home, "git worktree remove .claude/worktrees/tor-55").ok();
    in_project(&home, "ccread --here").ok().says("[directory gone]");
    home.run("ccmail resume tor-55 --dry-run").ok().says("is gone, so it resumes in").says("proj && claude --resume");
    for line in ["ccmail converge", "ccmail checkpoint tor-55", "ccmail rename tor-55 Ingest"] {
        in_project(&home, line).ok();
    }
    session.human("resumed");
    assert_eq!(directory(), session.cwd.to_str().unwrap());
}

#[test]
fn a_removed_worktrees_sessions_are_still_of_its_repository_and_of_no_other() {
    let home = home_with_repository();
    home.sh("git clone -q proj other && git -C proj worktree add -q ../lane").ok();
    Claude::stopped_in(&home, 1, ".claude", home.path("lane")).human("the WOMBAT bug");
    in_project(&home, "ccread --here && git worktree remove ../lane").ok();
    in_project(&home, "ccread --here --all --grep wombat").ok().says("WOMBAT");
    in_project(&home, "cd ../other && ccread --here --all --grep wombat").exits(1);
    home.run("ccmail resume a0000001 --dry-run").ok().says("proj && claude --resume");
    home.run("ccmail recover a0000001").ok();
    in_project(&home, "ccread --here a0000001 && ccmail checkpoint a0000001").ok().says("in ~/proj").says("WOMBAT");
}

#[test]
fn a_path_that_another_repository_takes_over_leaves_its_sessions_behind() {
    let home = home_with_repository();
    home.sh("git clone -q proj blog && git -C proj worktree add -q ../lane").ok();
    let session = Claude::stopped_in(&home, 1, ".claude", home.path("lane"));
    session.human("the WOMBAT bug");
    in_project(&home, "ccread --here && git worktree remove ../lane && git -C ../blog worktree add -q ../lane").ok();
    in_project(&home, "cd ../blog && ccread --here --all --grep wombat").exits(1);
    in_project(&home, "ccread --here --all --grep wombat").ok();
}

#[test]
fn a_branch_names_a_session_and_tells_candidates_apart() {
    let home = Home::new();
    let sessions = [1, 2, 3, 4].map(|number| Claude::stopped(&home, number));
    for (session, branch) in sessions.iter().zip(["feat/tor-55", "feat/tor-551", "main", "HEAD"]) {
        on_branch(session, branch);
    }
    let mut branches = column(&home.run("ccread --json").ok().json(), "branch");
    branches.sort();
    assert_eq!(branches, ["feat/tor-55", "feat/tor-551", "main", "null"]);
    for (query, number) in [("feat/tor-55", 1), ("TOR-55", 1), ("r-551", 2), ("main", 3)] {
        assert_eq!(home.run(&format!("ccread {query} --json")).ok().field("session"), uuid(number));
    }
    assert_eq!(home.run("ccsend tor-551 --force --json hi").ok().field("to"), uuid(2));
    home.run("ccsend main --force is green").exits(1).says("no session matches");
    home.run("ccread feat").exits(1).says(" ago  \"go\"  on feat/tor-55  in ~/proj").says("on feat/tor-551  in ~/proj");
}

#[test]
fn git_gives_the_branch_that_a_transcript_does_not_keep_up_with() {
    let home = home_with_repository();
    let thread = Rollout::with_header(&home, ".codex", 1, json!({"cwd": home.path("proj"), "git": {"branch": "main"}}));
    in_project(&home, "git switch -qc cart").ok();
    thread.turn("go", "done");
    in_project(&home, "GIT_COMMITTER_DATE=2090-01-01T00:00:00Z git switch -qc later").ok();
    assert_eq!(home.run("ccread --json").ok().field("branch"), "cart");
    let _lock = thread.load();
    assert_eq!(home.run("ccread --json").ok().field("branch"), "later");
}

#[cfg(target_os = "linux")]
#[test]
fn a_lookup_lists_the_codex_threads_a_few_times_and_not_once_for_each() {
    let home = Home::new();
    for number in 0..200 {
        Rollout::new(&home, number).turn("hi", "hello");
    }
    for flags in ["--commit 3f9a2c1", "--pr 987654", "--file a.rs"] {
        home.run(&format!("strace -f -e trace=openat -o trace ccread {flags}")).exits(1);
        let listings = home.read("trace").matches("/sessions/2026/12/23\"").count();
        assert!((1..20).contains(&listings), "{flags}: {listings}");
    }
}
