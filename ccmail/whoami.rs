//! `ccmail whoami`: printing the session that runs this command, and the evidence for that.

use ccmail::exit::Exit;
use ccmail::output::{Format, Out};
use ccmail::results::sessions::CallerLine;
use engine::context::Context;
use engine::failure::Result;

pub fn run(context: &Context, format: Format) -> Result<Exit> {
    let (caller, mut out) = (context.session_caller()?, Out::default());
    if format.is_json() {
        out.json(&CallerLine { id: caller.id, agent: caller.agent.to_string(), evidence: caller.evidence })?;
    } else {
        out.line(format!("{}  {}  known from {}", caller.id, caller.agent, caller.evidence))?;
    }
    Ok(Exit::Done)
}
