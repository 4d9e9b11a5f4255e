//! What ccmail's hooks say to Copilot CLI.

use engine::autonomy::{FlagEffect, PowerFlag, Values};
use engine::delivering::hooks::{Hooks, Moment};
use engine::powers::start::values_of;
use engine::setup::record::read_settings;
use mailbox_core::internal::Endpoint;
use serde_json::{Value, json};
use session_core::{Machine, process, variable};

use super::discovery::session_folder;
use super::{AGENT, Copilot};
use crate::common::has_prompt_flag;
use crate::switches::is_on;

impl Hooks for Copilot {
    fn is_one_shot(&self, arguments: &[String]) -> bool {
        has_prompt_flag(arguments)
    }

    /// The pid of Copilot's loader, the process that the user starts and that in turn starts the client. The loader
    /// holds the standard input that the user gave.
    fn input_holder(&self, _client: u32) -> Option<u32> {
        variable(AGENT.facts().pid_variable?)?.parse().ok()
    }

    fn starts_unattended(&self, machine: &Machine, pid: u32, arguments: &[String]) -> bool {
        const ALLOW_TOOL: &[PowerFlag] = &[PowerFlag::new(&["--allow-tool"], Values::Many, FlagEffect::Limit)];
        let is_any_command = |tool: &str| matches!(tool.trim(), "shell" | "shell()" | "shell(*)" | "shell(:*)");
        process::variable(pid, "COPILOT_ALLOW_ALL").is_some_and(|value| is_on(&value))
            || values_of(ALLOW_TOOL, arguments, "--allow-tool").iter().any(|tools| tools.split(',').any(is_any_command))
            || read_settings(&AGENT.home(machine).join("settings.json"))
                .is_ok_and(|settings| settings["defaultPermissionMode"] == "allow-all")
    }

    fn reply(&self, moment: Moment, text: &str) -> Value {
        match moment {
            Moment::Stop => json!({"decision": "block", "reason": text}),
            _ => json!({"additionalContext": text}),
        }
    }

    /// A subagent has no folder of its own, because its events go into its session's folder.
    fn is_subagent(&self, machine: &Machine, id: &Endpoint) -> bool {
        !session_folder(machine, id.as_str()).exists()
    }

    /// The watcher must be detached, because Copilot delays the user's `/exit` for as long as an attached shell runs.
    fn how_to_start(&self) -> &'static str {
        "in the background with detach: true"
    }
}
