//! Variables that have outlived their session.

use super::rollout::Rollout;
use crate::claude::Claude;
use crate::util::*;

const NOBODY: &str = "belongs to no agent session";

#[test]
fn the_variables_of_an_ended_session_claim_nothing_and_a_bare_id_still_does() {
    let home = Home::new();
    let mut session = Claude::running(&home, 1);
    let mut whoami = session.cmd("ccmail whoami");
    whoami.run().ok().says(&session.id);
    session.client = None;
    whoami.run().exits(3).says(NOBODY);
    session.run("ccmail whoami").ok().says(&session.id);

    let thread = Rollout::new(&home, 2);
    let client = thread.load();
    whoami.env("CODEX_THREAD_ID", &thread.id).run().ok().says(&thread.id);
    client.unlock().unwrap();
    whoami.run().exits(3).says(NOBODY);
}

#[cfg(target_os = "linux")]
#[test]
fn a_terminal_that_inherited_a_running_sessions_variables_is_the_persons() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    home.send(&format!("{} --force for-the-agent", session.id));
    home.send("@human for-the-person");
    let in_pane = session.cmd("script /dev/null -qec").arg("ccmail inbox").run().ok().says("for-the-person");
    assert!(!in_pane.out.contains("for-the-agent"));

    // A job that is left behind in a terminal which an agent gave its command is still that agent's.
    home.sh("mkdir bin && ln -s /bin/sh bin/gemini").ok();
    home.write("job", "(sh -c 'until [ -e left ]; do :; done; ccmail whoami; touch ran' </dev/null &); touch left; until [ -e ran ]; do :; done");
    let in_agent = home.program("gemini").args(["-c", "GEMINI_CLI=1 script /dev/null -qec 'sh job'; true"]).run();
    in_agent.says("inside Gemini CLI");

    // One that sets them for a command means it, and so does an id of which nothing else is known.
    let deliberate = format!("CLAUDE_CODE_SESSION_ID={} CLAUDE_PID={} ccmail whoami; true", session.id, session.pid());
    home.cmd("script /dev/null -qec").arg(deliberate).run().says(&session.id);
    home.cmd("script /dev/null -qec").arg("ccmail whoami").env("CLAUDE_CODE_SESSION_ID", uuid(9)).run().says(&uuid(9));
}
