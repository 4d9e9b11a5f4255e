//! Recovering the text of Gemini CLI's plans. The model writes a plan to a file, and the call that asks the human to
//! approve the plan names only that file.

use std::collections::HashMap;

use session_core::json::Object;

/// The current text of each plan, by file name.
#[derive(Default)]
pub(super) struct Plans(HashMap<String, String>);

impl Plans {
    /// Applies one tool call to the plans. If the call asks the human to approve a plan, returns the plan's text.
    pub fn follow(&mut self, call: &Object<'_>) -> Option<String> {
        let tool = Some(call.word("name")).filter(|tool| ["write_file", "replace", "exit_plan_mode"].contains(tool))?;
        let arguments = call.child("args");
        let path =
            arguments.get("file_path").or(arguments.get("plan_filename")).or(arguments.get("plan_path")).string();
        let name = path.rsplit('/').next()?.to_owned();
        match tool {
            "exit_plan_mode" => return Some(self.0.get(&name).cloned().unwrap_or(format!("[the plan in {path}]"))),
            _ if call.word("status") != "success" || !name.ends_with(".md") => {}
            "write_file" => _ = self.0.insert(name, arguments.string("content")),
            _ => {
                let plan = self.0.get_mut(&name)?;
                *plan = plan.replace(&arguments.string("old_string"), &arguments.string("new_string"));
            }
        }
        None
    }
}
