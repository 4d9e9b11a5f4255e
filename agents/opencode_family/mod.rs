//! What opencode and the agents built from it have in common: the database, the plugin and the command line.
//!
//! This is no agent. Each member has a folder of its own, and names its folders and files after itself.

mod conversation;
mod database;
mod discovery;
mod v1;
mod v2;

use std::path::PathBuf;

use engine::care::launch::{Prompt, Target};
use engine::setup::installer::Site;
use engine::setup::record::Content;
use session_core::Agent;

use crate::common::words;

pub(crate) use conversation::{created_at, read, titles};
pub(crate) use discovery::{discover, subagents};

/// The plugin that exports the session's id and runs its watcher, and where it goes.
pub(crate) fn plugin(agent: Agent, site: &Site<'_>) -> (PathBuf, Content) {
    let template = include_str!("files/ccmail.js")
        .replace("@AGENT@", agent.name())
        .replace("@ID_VARIABLE@", agent.facts().id_variable)
        .replace("@DATABASE_VARIABLE@", &discovery::database_variable(agent));
    (agent.home(site.machine).join("plugins/ccmail.js"), site.fill(&template))
}

pub(crate) fn arguments(target: Target<'_>, prompt: Prompt<'_>, passed: &[String]) -> Vec<String> {
    let session = match target {
        Target::Existing(id) => words(["--session", id]),
        Target::New { .. } => Vec::new(),
    };
    match prompt {
        Prompt::None => [&session, passed].concat(),
        Prompt::Opening(text) => [&session, passed, &[format!("--prompt={text}")]].concat(),
        Prompt::Headless(text) => [&words(["run"]), &session, passed, &words(["--", text])].concat(),
    }
}
