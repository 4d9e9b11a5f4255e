//! What ccmail's hooks say to Copilot CLI.

use engine::delivering::hooks::{Hooks, Moment};
use mailbox_core::SessionId;
use serde_json::{Value, json};
use session_core::Machine;

use super::Copilot;
use super::discovery::session_folder;
use crate::common::has_prompt_flag;

impl Hooks for Copilot {
    fn is_one_shot(&self, arguments: &[String]) -> bool {
        has_prompt_flag(arguments)
    }

    fn reply(&self, moment: Moment, text: &str) -> Value {
        match moment {
            Moment::Stop => json!({"decision": "block", "reason": text}),
            _ => json!({"additionalContext": text}),
        }
    }

    /// A subagent's events go into its session's folder.
    fn is_subagent(&self, machine: &Machine, id: &SessionId) -> bool {
        !session_folder(machine, id.as_str()).exists()
    }

    /// Copilot holds back its user's `/exit` for as long as an attached shell runs.
    fn how_to_start(&self) -> &'static str {
        "in the background with detach: true"
    }
}
