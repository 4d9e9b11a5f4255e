//! Checkpoints at every commit, and after history has been rewritten.

use serde_json::{Value, json};

use super::*;

fn checkpoint(home: &Home, session: &Claude<'_>) -> Value {
    in_project(home, &format!("ccmail checkpoint {} --json", session.id)).ok().json().remove(0)
}

fn commit(home: &Home, name: &str) -> String {
    let script = format!("echo {name} >{name} && git add {name} && git commit -qm {name} && git rev-parse HEAD");
    in_project(home, &script).ok().out.trim().to_owned()
}

#[test]
fn a_second_checkpoint_adds_the_new_turns_and_leaves_the_others_on_its_commit() {
    let home = home_with_repository();
    let (one, other) = (Claude::stopped(&home, 1), Claude::stopped(&home, 2));
    one.human("first").reply("ok");
    other.human("beside it");
    let base = checkpoint(&home, &one)["commit"].clone();
    commit(&home, "a");
    one.human("second");
    checkpoint(&home, &one);
    checkpoint(&home, &other);
    one.human("the later decision");
    let again = checkpoint(&home, &one);
    assert_eq!((&again["changed"], &again["base"], &again["first_new_turn"]), (&json!(true), &base, &json!(3)));
    assert_eq!(checkpoint(&home, &one)["changed"], false);
    let shown = in_project(&home, "ccread --commit HEAD").ok().says("the later decision").says("beside it").out;
    assert_eq!(shown.matches("human: first").count(), 1);
}

#[test]
fn a_rewound_turn_stays_out_of_git() {
    let home = home_with_repository();
    let session = Claude::stopped(&home, 1);
    session.human("first").reply("ok").human("my token is TAKEN-BACK").reply("ok");
    session.record(json!({"type": "user", "parentUuid": "u2", "message": {"content": "instead"}}));
    checkpoint(&home, &session);
    assert!(!in_project(&home, "git log --all -p").ok().says("instead").out.contains("TAKEN-BACK"));
}

#[test]
fn a_checkpoint_is_found_after_its_commit_is_rewritten() {
    let move_main = "git switch -q main && git commit -q --allow-empty -m moved";
    for (script, revision) in [
        ("git commit -q --amend -m other".to_owned(), "HEAD"),
        (format!("{move_main} && git rebase -q main cart"), "cart"),
        (format!("git commit -q --amend -m other && {move_main} && git merge -q --squash cart && git commit -q"), "main"),
        (format!("echo c >>a && git commit -qam c && {move_main} && git merge -q --squash cart && git commit -qm all"), "main"),
        (format!("{move_main} && git merge -q --squash cart && git commit -qm all && echo c >>a && git commit -qa --amend"), "main"),
        (format!("{move_main} && git merge -q --squash cart && git commit -qm all && ccmail checkpoint a0000002"), "main"),
        (format!("{move_main} && git merge -q --squash cart && git commit -q && git branch -qD cart"), "main"),
        (format!("{move_main} && git merge -q --squash cart && git commit -qm 'Cart (#14)' && git branch -qD cart"), "main"),
        ("git switch -q main && git branch -qD cart && git reflog expire --expire=now --all && git gc -q --prune=now".into(), "OLD"),
    ] {
        let (home, session) = (home_with_repository(), uuid(1));
        in_project(&home, "git switch -qc cart").ok();
        Claude::stopped(&home, 2).human("merge it");
        commit(&home, "a");
        let (old, lane) = (commit(&home, "b"), Claude::stopped(&home, 1));
        checkpoint(&home, lane.human("why a cart"));
        in_project(&home, &script).ok();
        let revision = revision.replace("OLD", &old[..9]);
        in_project(&home, &format!("ccread --commit {revision}")).ok().says("why a cart").says(&session);
        commit(&home, "unrelated");
        in_project(&home, "ccread --commit HEAD").exits(1);
    }
}

#[test]
fn gits_refusal_is_passed_on_and_its_settings_break_no_chain() {
    let home = home_with_repository();
    let session = Claude::stopped(&home, 1);
    let first = checkpoint(&home, session.human("first"))["commit"].clone();
    home.sh("git config --global safe.bareRepository explicit; git config --global log.showSignature true").ok();
    commit(&home, "a");
    assert_eq!(checkpoint(&home, &session)["base"], first);
    for revision in ["HEAD", first.as_str().unwrap()] {
        let script = format!("GIT_TEST_ASSUME_DIFFERENT_OWNER=1 ccread --commit {revision}");
        in_project(&home, &script).exits(3).says("safe.directory");
    }
}

/// The note is as the first release wrote it.
#[test]
fn a_released_checkpoint_opens_and_is_continued() {
    let home = home_with_repository();
    let (session, old) = (Claude::stopped(&home, 1), commit(&home, "a"));
    session.record(json!({"type": "user", "timestamp": "2026-07-29T06:00:00Z", "message": {"content": "first"}}));
    let turns = json!([{"role": "human", "text": "first", "time": 1_785_304_800_000_u64}]);
    let note = json!({
        "format": 1, "session": session.id, "agent": "claude", "title": null, "commit": old, "taken_at": 1_785_304_900_000_u64,
        "base": null, "base_turns": 0, "usage": null, "total_usage": null, "turns": turns,
    });
    home.write("note", note.to_string());
    in_project(&home, "git -c user.name=ccmail -c user.email=ccmail@localhost notes --ref ccmail append -F ../note")
        .ok();
    in_project(&home, "ccread --commit HEAD").ok().says("human: first");
    commit(&home, "b");
    session.reply("second");
    home.write("proj/sub/file", "");
    let next = in_project(&home, &format!("cd sub && ccmail checkpoint {} --json", session.id)).ok();
    assert_eq!((next.field("base"), next.field("first_new_turn")), (old, "2".to_owned()));
}

#[test]
fn a_checkpoint_opens_no_note_but_its_own_last() {
    let home = home_with_repository();
    let (session, newcomer) = (Claude::stopped(&home, 1), Claude::stopped(&home, 2));
    checkpoint(&home, session.human("first"));
    commit(&home, "a");
    let (blob, base) = (in_project(&home, "git notes --ref ccmail list HEAD~").ok().out, checkpoint(&home, &session));
    std::fs::remove_file(home.path(&format!("proj/.git/objects/{}/{}", &blob[..2], blob[2..].trim()))).unwrap();
    commit(&home, "b");
    newcomer.human("hello");
    for (session, base) in [(&session, &base["commit"]), (&newcomer, &Value::Null)] {
        let ran = in_project(&home, &format!("GIT_TRACE=~/trace ccmail checkpoint {} --json", session.id)).ok();
        assert_eq!(&ran.json()[0]["base"], base);
    }
    assert!(home.read("trace").contains("git notes") && !home.read("trace").contains("git grep"));
}

#[test]
fn tokens_count_subagents_and_not_what_a_fork_copied() {
    let home = home_with_repository();
    let parent = Claude::stopped(&home, 2);
    parent.human("go").reply("one").reply("two");
    let message = json!({"id": "helper", "content": "done", "usage": {"output_tokens": 10}});
    let helper = parent.transcript.with_extension("").join("subagents/agent-a1.jsonl");
    home.write(helper.to_str().unwrap(), format!("{}\n", json!({"type": "assistant", "message": message})));
    let fork = fork(&parent, 1);
    fork.record(
        json!({"type": "assistant", "message": {"id": "own", "content": "more", "usage": {"output_tokens": 7}}}),
    );
    assert_eq!([&parent, &fork].map(|one| checkpoint(&home, one)["usage"]["output_tokens"].clone()), [30, 7]);
}

#[test]
fn a_fork_is_known_though_its_file_seems_older_than_the_request_that_it_copied() {
    let home = home_with_repository();
    let parent = Claude::stopped(&home, 2);
    let time = engine::wording::rfc3339(mailbox_core::time::now() + 500);
    let message = json!({"id": "copied", "content": "one", "usage": {"output_tokens": 10}});
    parent.record(json!({"type": "assistant", "timestamp": time, "message": message}));
    assert_eq!(checkpoint(&home, &fork(&parent, 1))["usage"]["output_tokens"], 0);
}

#[test]
fn a_session_of_another_repository_needs_the_users_word() {
    let home = home_with_repository();
    home.sh("git init -q secret").ok();
    let [foreign, lost] =
        [(1, "secret"), (2, "gone")].map(|(n, folder)| Claude::stopped_in(&home, n, ".claude", home.path(folder)));
    let caller = Claude::running(&home, 3);
    for session in [&foreign, &lost] {
        session.human("the merger");
        let mut by_agent = caller.cmd(&format!("ccmail checkpoint {}", session.id));
        by_agent.current_dir(home.path("proj")).run().exits(1).says("never worked in this repository");
    }
    in_project(&home, "ccmail checkpoint a0000001").exits(1).says("--allow-foreign-session");
    assert_eq!(in_project(&home, "git notes --ref ccmail list").ok().out, "");
    in_project(&home, "ccmail checkpoint a0000001 --allow-foreign-session").ok().says("wrote a checkpoint");
}
