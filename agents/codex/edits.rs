//! Finding the files that Codex changed with `apply_patch`.
//!
//! A current client reports each patch in an event, however the model asked for the patch. An older rollout has only
//! the call and its output. The event comes between the call and the output and settles the call, so a patch is counted
//! once.

use std::path::Path;

use session_core::json::{Object, Raw};
use session_core::{Millis, Sink};

use crate::common::patched_files;

/// The start of the output of a successful patch.
const APPLIED: &str = "Success. Updated the following files";

/// Reports the edits in a `FileChange` item or a `patch_apply_end` event.
pub(super) fn reported(change: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    if !sink.wants_edits() || !change.get("changes").is_present() {
        return;
    }
    let call = change.get("call_id").or(change.get("id")).word();
    sink.propose_edit(call, || {
        let changes = change.child("changes").0.into_iter();
        changes.flat_map(|(path, how)| [path.string().into_owned(), how.object().string("move_path")]).collect()
    });
    sink.outcome(call, || change.word("status") == "completed" || change.get("success").is_true(), time);
}

/// Reports the files that a call of any tool would change if it succeeds. `input` is a patch, or JSON arguments that
/// may be encoded in a string.
pub(super) fn called(call: &str, input: Raw<'_>, sink: &mut Sink<'_>) {
    sink.propose_edit(call, || {
        if !input.contains("*** Begin Patch") {
            return Vec::new();
        }
        let text = if input.is_string() { input.string() } else { input.0.into() };
        let arguments = Raw(&text).object();
        if arguments.0.is_empty() {
            return patched_files(&text);
        }
        let command = arguments.get("command").or(arguments.get("cmd")).or(arguments.get("input"));
        let script = command.items().last().unwrap_or(&command).string();
        let workdir = arguments.get("workdir").or(arguments.get("working_directory")).string();
        let directory = Path::new(&*workdir).join(leading_cd(&script).unwrap_or(""));
        patched_files(&script).iter().map(|path| directory.join(path).to_string_lossy().into_owned()).collect()
    });
}

/// The folder in `cd FOLDER && apply_patch`. Codex treats that shell command as a patch too.
fn leading_cd(script: &str) -> Option<&str> {
    let (folder, _) = script.trim_start().lines().next()?.strip_prefix("cd ")?.split_once("&&")?;
    Some(folder.trim().trim_matches(['\'', '"']))
}

pub(super) fn returned(call: &str, output: Raw<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    sink.outcome(call, || output.contains(APPLIED), time);
}
