//! Who made a commit or a pull request.

use serde_json::json;

use super::*;

/// Who acts in one step of a way. Two sessions work in the main checkout, and one in the worktree `lane`.
#[derive(Clone, Copy, PartialEq, Debug)]
enum Actor {
    Person,
    First,
    Second,
    Lane,
}

use Actor::*;

/// A name, the steps, the revision that is asked about, and its makers.
type Way = (&'static str, &'static [(Actor, &'static str)], &'static str, &'static [Actor]);

const MOVE_MAIN: (Actor, &str) = (Person, "echo m >m && git add m && git commit -qm moved");
const LANE_WORK: (Actor, &str) = (Lane, "echo a >a && git add a && git commit -qm 'Add a'");
const BY_HAND: (Actor, &str) = (Person, "git commit -q --allow-empty -m 'By hand'");

#[rustfmt::skip]
const WAYS: &[Way] = &[
    ("plain", &[(First, "git commit --allow-empty -m 'Add a'"), (Second, "git log -1")], "HEAD", &[First]),
    ("quiet", &[(First, "git commit -q --allow-empty -m 'Add a'"), (Second, "git commit -q --allow-empty -m 'Add b'")], "HEAD~", &[First]),
    ("here-document", &[(First, "git commit -q --allow-empty -m \"$(cat <<'EOF'\nAdd a\n\nIt was missing.\nEOF\n)\"")], ":/Add a", &[First]),
    ("message on standard input", &[(First, "git commit -q --allow-empty -F - <<'EOF'\nAdd a\nEOF")], "@", &[First]),
    ("output thrown away", &[(First, "echo 1 >>base; git commit -am 'Grow' >/dev/null; git status")], "main", &[First]),
    ("from another worktree", &[(First, "git -C ../lane commit -q --allow-empty -m 'Add a'"), (Lane, "git show")], "lane", &[First]),
    ("in a shell of its own", &[(First, "bash -c 'cd ../lane && git commit -q --allow-empty -m nested'")], "lane", &[First]),
    ("then a push that fails", &[(First, "git commit -q --allow-empty -m 'Add a' && git push")], "HEAD", &[First]),
    ("amended by another", &[(First, "git commit -q --allow-empty -m 'Add a'"), (Second, "git commit -q --allow-empty --amend -m 'Add A'")], "HEAD", &[First, Second]),
    ("amended by hand", &[LANE_WORK, (Person, "git -C ../lane commit -q --amend -m 'Better words'")], "lane", &[Lane]),
    ("rebased by another", &[LANE_WORK, MOVE_MAIN, (First, "git -C ../lane rebase main && git log -1 lane")], "lane", &[Lane]),
    ("rebased twice, and its worktree removed", &[LANE_WORK, MOVE_MAIN, (Person, "git -C ../lane rebase -q main; git commit -q --allow-empty -m again; git -C ../lane rebase -q main; git worktree remove ../lane")], "lane", &[Lane]),
    ("reworded in a rebase", &[LANE_WORK, (Person, "cd ../lane; GIT_SEQUENCE_EDITOR='sed -i.old s/^pick/reword/' GIT_EDITOR='sed -i.old s/Add/Put/' git rebase -qi main")], "lane", &[Lane]),
    ("cherry-picked", &[LANE_WORK, MOVE_MAIN, (First, "git cherry-pick lane")], "main", &[First]),
    ("reverted", &[LANE_WORK, (First, "git merge -q lane"), (Second, "git revert --no-edit HEAD")], "main", &[Second]),
    ("a merge", &[LANE_WORK, MOVE_MAIN, (First, "git merge --no-edit lane"), (Second, "git merge lane")], "main", &[First]),
    ("a fast-forward", &[LANE_WORK, (First, "git merge lane && git log --oneline -1")], "main", &[Lane]),
    ("a squash", &[LANE_WORK, (First, "git merge -q --squash lane && git commit -qm 'Squash the lane'")], "main", &[First]),
    ("a patch", &[LANE_WORK, MOVE_MAIN, (First, "git format-patch -1 --stdout lane | git am")], "main", &[First]),
    ("one subject in two worktrees", &[(Lane, "git commit -q --allow-empty -m wip"), (First, "echo 1 >>base; git commit -qam wip")], "lane", &[Lane]),
    ("one subject in another repository", &[(First, "git init -q ../other; cd ../other && git commit -q --allow-empty -m 'By hand'"), BY_HAND], "HEAD", &[]),
    ("merge-base and rev-parse", &[BY_HAND, (First, "git merge-base main HEAD"), (Second, "git rev-parse HEAD")], "HEAD", &[]),
    ("a log before a commit", &[BY_HAND, (First, "git log --oneline -1 && git commit --allow-empty -m next")], "HEAD~", &[]),
    ("a log of a file called commit", &[BY_HAND, (First, "git log --oneline -- . .pre-commit-config.yaml")], "HEAD", &[]),
    ("a commit with nothing to commit", &[BY_HAND, (First, "git commit -qm 'By hand'; git log --oneline -1")], "HEAD", &[]),
    ("a commit that was never reached", &[BY_HAND, (First, "false && git commit -qm 'By hand'")], "HEAD", &[]),
    ("a dry run", &[BY_HAND, (First, "echo 1 >>base; git commit -a --dry-run -m 'By hand'")], "HEAD", &[]),
    ("a summary line from a file", &[(Person, "git commit --allow-empty -m 'By hand' >../log"), (First, "git commit -q --allow-empty -m next; cat ../log")], "HEAD~", &[]),
    ("a reset and a checkout", &[LANE_WORK, (First, "git reset --hard lane"), (Second, "git checkout --detach lane")], "lane", &[Lane]),
    ("between two statuses", &[(First, "echo 1 >>base; git status && git commit -am Grow | tail -5 && echo '# cancelled 0' && git status")], "HEAD", &[First]),
    ("after a merge that made none", &[(First, "git merge lane && (cd .. && ls) && git commit -q --allow-empty -m 'Hide what was denied' && git log --oneline -1")], "HEAD", &[First]),
    ("with a hook's prefix", &[(Person, "printf '#!/bin/sh\\nsed -i.old 1s/^/TOR-5:/ $1' >.git/hooks/commit-msg; chmod +x .git/hooks/commit-msg"), (First, "git commit -q --allow-empty -m 'Add a'")], "HEAD", &[First]),
    ("squashed in a rebase", &[LANE_WORK, (First, "git -C ../lane commit --allow-empty -m 'Add b'"), (Person, "cd ../lane; GIT_SEQUENCE_EDITOR='sed -i.old 2s/^pick/squash/' git rebase -qi main")], "lane", &[First, Lane]),
    ("refused by a hook", &[BY_HAND, (Person, "ln -s /usr/bin/false .git/hooks/pre-commit"), (First, "git commit --allow-empty -m mine; git log --oneline -1")], "HEAD", &[]),
    ("skipped by its script", &[(Person, "git commit -q --allow-empty --amend -m 'By hand'"), (First, "git diff --quiet || git commit -qa --amend -m \"wip $PWD\"")], "HEAD", &[]),
    ("an alias", &[(Person, "git config alias.ci commit"), (First, "git ci -q --allow-empty -m 'Add a'")], "HEAD", &[First]),
    ("a script", &[(Person, "echo 'git commit -q --allow-empty -m release' >../release"), (First, "sh ../release")], "HEAD", &[First]),
];

fn makers(home: &Home, revision: &str) -> Vec<String> {
    let ran = home.cmd("ccread --json --commit").arg(revision).current_dir(home.path("proj")).run();
    assert!(ran.code < 2, "{ran:?}");
    let mut made = column(&Vec::from_iter(ran.json().into_iter().filter(|row| row["relation"] == "made")), "id");
    made.sort();
    made
}

#[test]
fn no_way_to_a_commit_gives_a_false_maker_and_only_a_hidden_command_gives_none() {
    let mut missed = Vec::new();
    for &(name, steps, revision, expected) in WAYS {
        let home = home_with_repository();
        in_project(&home, "git worktree add -q ../lane -b lane").ok();
        let session = |actor: Actor, folder| Claude::stopped_in(&home, actor as u32, ".claude", home.path(folder));
        let sessions = [session(First, "proj"), session(Second, "proj"), session(Lane, "lane")];
        for &(actor, script) in steps {
            match actor {
                Person => drop(in_project(&home, script).ok()),
                _ => drop(run_as_call(&sessions[actor as usize - 1], script)),
            }
        }
        let (found, expected) = (makers(&home, revision), Vec::from_iter(expected.iter().map(|&one| uuid(one as u32))));
        assert!(found.iter().all(|id| expected.contains(id)), "{name}: {found:?} are not all among {expected:?}");
        missed.extend((found != expected).then_some(name));
    }
    assert_eq!(missed, ["an alias", "a script"]);
}

#[test]
fn a_fork_has_not_made_what_it_copied() {
    let home = home_with_repository();
    let parent = Claude::stopped(&home, 2);
    run_as_call(&parent, "git commit --allow-empty -m loud; git commit -q --allow-empty -m quiet");
    fork(&parent, 1);
    assert_eq!((makers(&home, "HEAD~"), makers(&home, "HEAD")), (vec![uuid(2)], vec![uuid(2)]));
}

#[test]
fn a_commit_that_was_rebased_on_a_server_is_traced_by_its_authors_time() {
    let home = home_with_repository();
    run_as_call(&Claude::stopped(&home, 1), "git switch -qc cart && git commit -q --allow-empty -m 'Add a cart'");
    let script = "git clone -q . ../server && cd ../server && git commit -q --allow-empty --amend --no-edit";
    home.shell(script).current_dir(home.path("proj")).env("GIT_COMMITTER_DATE", "2090-01-01T00:00:00Z").run().ok();
    in_project(&home, "git fetch -q ../server cart:merged").ok();
    assert_eq!(makers(&home, "merged"), [uuid(1)]);
}

#[test]
fn a_revision_is_text_and_one_that_git_lacks_is_refused() {
    let home = home_with_repository();
    for revision in ["nothing", "--all", "main..HEAD", "^main", "HEAD:base"] {
        in_project(&home, &format!("ccread --commit='{revision}'")).exits(2).says("git knows no commit");
    }
}

#[test]
fn a_request_is_made_only_in_its_own_project_and_by_the_command_that_opened_it() {
    let home = home_with_repository();
    let call = |number, folder, command: &str, output: &str| {
        let session = Claude::stopped_in(&home, number, ".claude", home.path(folder));
        session.tool("Bash", json!({"command": command}), output);
    };
    let [shop, billing] =
        ["acme/shop", "other/billing"].map(|name| format!("https://gitlab.com/{name}/-/merge_requests/14"));
    call(1, "proj", "glab mr create --fill", &shop);
    call(2, "billing", "glab mr create --fill", &billing);
    call(3, "proj", "glab mr view 14; glab mr create", &format!("{shop}\n{shop}5"));
    call(4, "proj", "grep -A1 'glab mr create' notes", &format!("glab mr create\n{shop}"));
    call(5, "proj", "glab mr create -R other/ledger", &billing.replace("billing", "ledger"));
    call(6, "proj", "glab mr create 2>/dev/null || glab mr view", &shop.replace("14", "15"));
    call(
        7,
        "proj",
        "glab auth status; URL=$(glab mr create); echo \"MR: $URL\"",
        &format!("MR: {}", shop.replace("14", "15")),
    );
    Claude::stopped(&home, 8).tool("mcp__hub__create_pull_request_review", json!({}), &shop.replace("14", "15"));
    let found = |query: &str| {
        let rows = in_project(&home, &format!("ccread --json --pr '{query}'")).json();
        let mut rows =
            Vec::from_iter(rows.iter().map(|row| format!("{} {}", row["relation"], &row["id"].to_string()[8..9])));
        rows.sort();
        rows.join(", ").replace('"', "")
    };
    assert_eq!(found(&format!("{shop}/diffs")), "made 1, mentioned 3, mentioned 4");
    assert_eq!(found(&billing), "made 2");
    assert_eq!(found("15"), "made 7, mentioned 6, mentioned 8");
    assert_eq!(found("https://gitlab.com/me/acme/shop/-/merge_requests/14"), "");
    in_project(&home, "git remote add origin git@gitlab.com:acme/shop.git").ok();
    assert_eq!(found("14"), "made 1, mentioned 3, mentioned 4");
}
