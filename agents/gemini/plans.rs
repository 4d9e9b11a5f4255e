//! Gemini CLI's plans. The model writes one to a file, and the call that puts it to the human names only that file.

use std::collections::HashMap;

use session_core::json::Object;

/// The text of each plan so far, under its file's name.
#[derive(Default)]
pub(super) struct Plans(HashMap<String, String>);

impl Plans {
    /// Takes in one tool call, and returns the plan that it puts to the human.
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
