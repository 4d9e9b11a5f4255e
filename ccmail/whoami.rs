//! `ccmail whoami`.

use ccmail::failure::{Exit, Result};
use ccmail::output::Out;
use ccmail::world::World;
use serde_json::json;

pub fn run(world: &World, json: bool) -> Result<Exit> {
    let (caller, mut out) = (world.session_caller()?, Out::default());
    if json {
        out.json(&json!({"id": caller.id, "agent": caller.agent, "evidence": caller.evidence}))?;
    } else {
        out.line(format!("{}  {}  known from {}", caller.id, caller.agent, caller.evidence))?;
    }
    Ok(Exit::Done)
}
