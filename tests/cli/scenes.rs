//! Situations that tests of several commands start from.

use serde_json::Value;

use crate::claude::Claude;
use crate::util::*;

/// Sets Claude Code's `crossSessionInbound` for every session.
pub fn set_policy(home: &Home, policy: &str) {
    home.write(".claude/settings.json", format!(r#"{{"crossSessionInbound": "{policy}"}}"#));
}

/// Has the session's watcher stop a message with the body "secret" under `policy`, and then die. Returns its id.
pub fn stopped_by_policy(session: &Claude<'_>, policy: &str) -> String {
    set_policy(session.home, policy);
    let _watcher = session.watch();
    session.home.run(&format!("ccsend {} --wait --json secret", session.id)).exits(4).field("id")
}

/// Asserts that no command of `lane` prints the body "secret" through the copy `other`.
#[track_caller]
pub fn assert_no_copy_is_printed(lane: &Claude<'_>, other: &str) {
    lane.run("ccmail log --json").ok().says(other);
    for line in ["log", "log --json", "log --thread ID", "show ID", "show ID --raw"] {
        assert!(!lane.run(&format!("ccmail {}", line.replace("ID", other))).out.contains("secret"), "{line}");
    }
}

/// Sends a message that is too long for one event, and has the model see its preview. Returns its id.
pub fn previewed(session: &Claude<'_>) -> String {
    let (home, watcher) = (session.home, session.watch());
    let body: String = (0..600).map(|number| format!("line {number}\n")).collect();
    let id = home.cmd(&format!("ccsend {} --as alice --file - --json", session.id)).feed(body.as_bytes()).field("id");
    session.wake(&watcher.shows("[end of preview")).reply("that is a long one");
    home.reaches(&id, "previewed");
    id
}

/// Sends a question from `asker` to the script `oracle`, which answers "because". Returns the ids of both.
pub fn answered(asker: &Claude<'_>) -> (String, String) {
    let (home, oracle) = (asker.home, asker.home.watch("oracle --json"));
    let question = asker.run("ccsend oracle --json why").ok().field("id");
    oracle.shows("why");
    let answer = home.send(&format!("{} --as oracle --re {question} because", asker.id));
    (question, answer)
}

/// All the mail that waits for `id`, taken as a script takes it.
#[track_caller]
pub fn drain(home: &Home, id: &str) -> Vec<Value> {
    let ran = home.run(&format!("ccarm {id} --json --once --timeout 0"));
    // A watcher that fails prints no mail either.
    assert!(!ran.out.is_empty() || (ran.code, ran.err.as_str()) == (1, ""), "{ran:#?}");
    ran.json()
}

/// Runs `script` as an agent's sandbox would: with no network, no other process in sight, and only the mailbox to write.
pub fn sandboxed(home: &Home, script: &str) -> Ran {
    let confine =
        r#"mount --bind ~ ~ && mount --bind "$1" "$1" && mount -o remount,bind,ro ~ && cd && exec sh -c "$2""#;
    let mut command = home.cmd("unshare -Urmpfn --mount-proc sh -c");
    command.args([confine, "sandbox"]).arg(home.mailbox("")).arg(script).run()
}

/// Whether nothing more is owed to a message.
#[track_caller]
pub fn is_final(home: &Home, id: &str) -> bool {
    home.run(&format!("ccmail status {id} --json")).ok().field("final") == "true"
}

/// Starts `command`, and waits until it has stopped itself before its `point`th change. `None` if it makes fewer.
#[cfg(debug_assertions)]
pub fn stopped_at(home: &Home, command: &mut std::process::Command, point: usize) -> Option<Running> {
    let mut process = home.spawn(command.env("CCMAIL_FAULT", format!("stop:{point}")));
    until("the stop or the end", || process.ended().is_some() || process.is_stopped());
    process.ended().is_none().then_some(process)
}

/// Calls `attempt` with 1, 2 and so on, until it says that the command has no such point.
#[cfg(debug_assertions)]
pub fn at_each_point(mut attempt: impl FnMut(usize) -> Option<()>) {
    assert!((1..).map_while(&mut attempt).count() > 0, "the command changed nothing");
}

/// Starts a shell under the name of `agent`, which runs the start hook for each session and source, and stays.
#[cfg(target_os = "linux")]
pub fn hooked_client(home: &Home, agent: &str, starts: &[(&str, &str)]) -> Running {
    hooked_client_with(home, agent, "--verbose", starts)
}

/// As [`hooked_client`], with `flags` on the client's command line.
#[cfg(target_os = "linux")]
pub fn hooked_client_with(home: &Home, agent: &str, flags: &str, starts: &[(&str, &str)]) -> Running {
    home.sh(&format!("mkdir -p bin && ln -sf /bin/sh bin/{agent}")).ok();
    let hook = |(id, source): &(&str, &str)| {
        format!(r#"echo '{{"session_id": "{id}", "source": "{source}"}}' | ccmail hook {agent} start; "#)
    };
    let script = starts.iter().map(hook).collect::<String>() + "kill -STOP $$";
    let client = home.spawn(home.program(agent).args(["-c", &script, agent]).args(flags.split(' ')));
    until("the hooks", || client.is_stopped());
    assert_eq!(client.err(), "");
    client
}
