//! Habits that several agents share.

use std::path::Path;

use engine::setup::doctor::Findings;
use session_core::Agent;

/// A transcript's file name without its endings.
pub(crate) fn stem(name: &str) -> Option<&str> {
    name.strip_suffix(".jsonl").or(name.strip_suffix(".jsonl.zst"))
}

pub(crate) fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(str::to_owned).to_vec()
}

/// Whether a block of user-role text is wrapped in a tag of the harness's own, as `<environment_context>` is.
pub(crate) fn is_tagged(text: &str) -> bool {
    let tag = text.trim_start().strip_prefix('<').and_then(|rest| rest.split(['>', ' ']).next()).unwrap_or("");
    tag.contains(['_', '-']) && text.trim_end().ends_with(&format!("</{tag}>"))
}

/// The files that a patch in the `apply_patch` format adds, changes or deletes. A move names both of its ends.
pub(crate) fn patched_files(patch: &str) -> Vec<String> {
    const HEADERS: [&str; 4] = ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];
    let named = |line: &str| HEADERS.iter().find_map(|header| Some(line.strip_prefix(header)?.trim().to_owned()));
    patch.lines().filter_map(named).collect()
}

/// Whether a client's arguments ask for one prompt to be answered, in the spelling that several agents share.
pub(crate) fn has_prompt_flag(arguments: &[String]) -> bool {
    arguments.iter().any(|word| word == "-p" || word == "--prompt" || word.starts_with("--prompt="))
}

/// How a session arms itself if set-up's files do that at its first prompt.
pub(crate) fn arming_by_setup(agent: Agent) -> String {
    format!("run ccmail setup {agent}, restart the session, and give it a prompt")
}

/// The finding for an agent whose settings at `path` stop its hooks with `key`.
pub(crate) fn report_hooks_off(findings: &mut Findings, path: &Path, key: &str) {
    findings.fault(format!("{} turns hooks off, so no mail arrives", path.display()), format!("remove {key}"));
}
