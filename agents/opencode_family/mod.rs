//! What opencode and its forks share: the database, the plugin and the command line.
//!
//! This folder is not an agent itself. Each member of the family has its own folder in `agents/`, and a member's data
//! folders and files are named after that member.

mod conversation;
mod database;
mod discovery;
mod member;
mod v1;
mod v2;

use std::path::{Path, PathBuf};

use conversation::{created_at, read, titles};
use discovery::{discover, subagents};
use engine::autonomy::{FlagEffect, PowerFlag, Values, choices_path};
use engine::care::launch::{Prompt, Target};
use engine::findings::Findings;
use engine::setup::installer::Site;
use engine::setup::record::Content;
use session_core::{Agent, AgentFacts, WokenBy};

use crate::common::words;
use crate::switches::{Variables, is_on};

pub(crate) use member::{Member, extension};

const PLUGIN_FILE: &str = "plugins/ccmail.js";

/// The facts that every member shares.
pub(crate) const FACTS: AgentFacts = AgentFacts {
    set_up_file: Some(PLUGIN_FILE),
    inherited_variables: &["OPENCODE"],
    may_inherit_id: true,
    shares_process: true,
    appends: false,
    shares_file: true,
    report_tools: &["task"],
    report_in,
    question_tools: &["question"],
    woken_by: WokenBy::Nothing,
    ..AgentFacts::USUAL
};

const POWER_FLAGS: &[PowerFlag] = &[
    PowerFlag::new(&["--auto"], Values::None, FlagEffect::Bypass),
    PowerFlag::new(&["--agent"], Values::One, FlagEffect::Mode(None)),
];

/// Whether a session has undone turns. A notice must then wait, because a notice is a prompt, and any prompt deletes
/// the undone turns for good.
fn has_undone_turns(path: &Path, session: &str) -> bool {
    database::Database::open(path).and_then(|database| database.is_reverted(session)).unwrap_or(false)
}

/// The path and the text of the plugin that exports the session's id and runs the session's watcher.
fn plugin(agent: Agent, site: &Site<'_>) -> (PathBuf, Content) {
    let template = include_str!("files/ccmail.js")
        .replace("@AGENT@", agent.name())
        .replace(
            "\"@CHOICES@\"",
            &serde_json::Value::from(choices_path(site.machine, agent).to_string_lossy()).to_string(),
        )
        .replace("@ID_VARIABLE@", agent.facts().id_variable)
        .replace("@DATABASE_VARIABLE@", &discovery::database_variable(agent));
    (site.home.join(PLUGIN_FILE), site.fill(&template))
}

/// Reports the environment variables that stop mail or receipts. No settings file can turn the plugin off.
fn check_switches(agent: Agent, findings: &mut Findings) {
    let (variables, pure) = (Variables::default(), format!("{}_PURE", agent.name().to_uppercase()));
    variables.check(findings, &pure, is_on, "turns plugins off, so no mail arrives");
    let effect = "keeps sessions off the disk, so no mail is confirmed";
    variables.check(findings, &discovery::database_variable(agent), |path| path == ":memory:", effect);
}

fn arguments(target: Target<'_>, prompt: Prompt<'_>, passed: &[String]) -> Vec<String> {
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

/// A subagent's report, from a `task` call's result or from the notice that a background subagent has ended.
fn report_in(result: &str) -> Option<&str> {
    let is_running = result.lines().next()?.contains("state=\"running\"");
    if is_running { None } else { session_core::json::between(result, "task_result") }
}
