//! `ccmail new --agent`, and the arguments that `new` and `resume` pass on.

use crate::care::script;
use crate::claude::Claude;
use crate::util::*;

#[test]
fn what_follows_the_session_and_two_hyphens_goes_to_the_agent_before_the_prompt() {
    let home = Home::new();
    let session = Claude::stopped_in(&home, 1, ".claude", home.path(""));
    session.human("hi");
    let resumed = format!("claude --resume {} --json --tools Read --print -- go\n", session.id);
    home.run("ccmail resume a0000001 --dry-run --prompt go -- --json --tools Read").ok().says(&resumed);
    home.run("ccmail resume --dry-run --prompt go -- a0000001 --json --tools Read").ok().says(&resumed);
    home.run("ccmail new --dry-run --prompt go -- --tools Read").ok().says(" --tools Read --print -- go\n");
    for wrong in ["resume", "resume a0000001 extra", "new extra", "new --desktop -- -x", "new --agent nobody"] {
        home.run(&format!("ccmail {wrong}")).exits(2);
    }
    home.run("ccmail new --desktop --print").ok();
}

#[test]
fn a_name_is_taken_only_where_the_id_can_be_chosen() {
    let home = Home::new();
    script(&home, "qwen", "echo \"$*\"");
    let out = home.run("ccmail new --agent qwen --name lane --prompt go -- --yolo").out;
    let id = home.run("ccsend @lane --force --json hi").ok().field("to");
    assert_eq!(out, format!("{id}\n--session-id {id} --yolo --prompt=go\n"));
    home.cmd("ccmail new --agent qwen --prompt go --name").arg("two words").run().exits(1).says("one word");
    home.run("ccmail new --agent codex --name api --prompt go").exits(1).says("ccmail name");
}

#[test]
fn an_id_that_the_agent_chose_is_printed_only_if_no_other_could_be_it() {
    let home = Home::new();
    let rollout = r#"mkdir -p .codex/sessions/2026/01/01; for id in $IDS; do
        echo '{"type":"session_meta","payload":{"cwd":"'$PWD'"}}
        {"timestamp":"2099-01-01T00:00:00Z","type":"response_item","payload":{"type":"message","role":"assistant"}}' \
        >.codex/sessions/2026/01/01/rollout-2026-01-01T10-00-00-$id.jsonl; done; echo done"#;
    script(&home, "codex", rollout);
    let start = |ids: String| home.cmd("ccmail new --agent codex --prompt go").env("IDS", ids).run();
    assert_eq!(start(format!("{} {}", uuid(1), uuid(2))).exits(3).says("which session").out, "done\n");
    assert_eq!(start(uuid(3)).ok().out, format!("{}\ndone\n", uuid(3)));
}

#[test]
fn a_start_that_fails_gives_the_name_back() {
    let home = Home::new();
    script(&home, "claude", "exit 1");
    let (stopped, running) = (Claude::stopped(&home, 1), Claude::running(&home, 2));
    stopped.human("hi").run("ccmail name db").ok();
    running.run("ccmail name api").ok();
    let id = home.send("@db --force waiting");
    home.run("ccmail new --name db --prompt go -- --modle opus").exits(1);
    assert_eq!(home.run(&format!("ccmail status {id} --json")).field("to"), stopped.id);
    assert_eq!(home.run("ccsend @db --force --json hi").ok().field("to"), stopped.id);
    home.run("ccmail new --name api --prompt go --dry-run").exits(1).says("which is running");
}
