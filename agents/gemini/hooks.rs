//! What ccmail's hooks say to Gemini CLI.

use engine::delivering::hooks::{Hooks, Moment};
use serde_json::{Value, json};
use session_core::Machine;

use super::{AGENT, Gemini};
use crate::common::has_prompt_flag;
use crate::gemini::setup::idle_wake_offer;

impl Hooks for Gemini {
    fn is_one_shot(&self, arguments: &[String]) -> bool {
        has_prompt_flag(arguments)
    }

    fn reply(&self, moment: Moment, text: &str) -> Value {
        match moment {
            Moment::Stop => json!({"decision": "deny", "reason": text}),
            _ => json!({"hookSpecificOutput": {"additionalContext": text}}),
        }
    }

    fn wakes_when_idle(&self, machine: &Machine) -> bool {
        idle_wake_offer().is_in_force(machine, AGENT)
    }
}
