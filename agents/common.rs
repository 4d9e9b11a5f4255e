//! Helpers for the file layouts, text formats and permission rules that several agents share.

use std::path::Path;

use engine::guarding::files::{Anchors, FileRules, Restriction};
use engine::setup::edit::Entry;
use engine::shell::grants::{fixed_commands, names_a_guarded_flag};
use serde_json::Value;
use session_core::json::between;
use session_core::{Agent, Found, Source, Status, TranscriptFormat};

/// A transcript's file name without `.jsonl` or `.jsonl.zst`. `None` for any other file.
pub(crate) fn stem(name: &str) -> Option<&str> {
    name.strip_suffix(".jsonl").or(name.strip_suffix(".jsonl.zst"))
}

/// Lists every transcript in `folder` as a subagent with no description, oldest first.
pub(crate) fn subagents_in(format: &'static dyn TranscriptFormat, folder: &Path) -> Vec<(Source, String)> {
    let mut found = Found::default();
    for (name, path) in found.list(folder) {
        if let Some(id) = stem(&name) {
            found.add(format, id, path, Status::Unknown);
        }
    }
    found.sources.sort_by_key(|(source, _)| source.stamp.modified_ns);
    found.sources.into_iter().map(|(source, _)| (Source { subagent: true, ..source }, String::new())).collect()
}

pub(crate) fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(str::to_owned).to_vec()
}

/// Whether a block of user-role text is wrapped in a tag of the harness's own, as `<environment_context>` is.
pub(crate) fn is_tagged(text: &str) -> bool {
    let tag = text.trim_start().strip_prefix('<').and_then(|rest| rest.split(['>', ' ']).next()).unwrap_or("");
    tag.contains(['_', '-']) && text.trim_end().ends_with(&format!("</{tag}>"))
}

/// Decodes the XML entities in the text of a task notification's element.
pub(crate) fn unescape(text: &str) -> String {
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

/// A subagent's summary and report, if `notification` is the task notification of a finished subagent.
pub(crate) fn subagent_report(notification: &str) -> Option<String> {
    let (head, _) = notification.split_once("<result>").filter(|(head, _)| !head.contains("<event>"))?;
    let summary = between(head, "summary").filter(|summary| summary.starts_with("Agent "))?;
    Some(unescape(&format!("{summary}\n{}", between(notification, "result")?)))
}

/// The files that a patch in the `apply_patch` format adds, changes or deletes. A move gives the old and the new path.
pub(crate) fn patched_files(patch: &str) -> Vec<String> {
    const HEADERS: [&str; 4] = ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];
    let named = |line: &str| HEADERS.iter().find_map(|header| Some(line.strip_prefix(header)?.trim().to_owned()));
    patch.lines().filter_map(named).collect()
}

/// Whether a client's arguments hold `-p` or `--prompt`, which make several agents answer one prompt and exit.
pub(crate) fn has_prompt_flag(arguments: &[String]) -> bool {
    // Short flags can be joined, as in `-sp`. Only `d`, `s` and `y` may come before the `p`, because after a flag that
    // takes a value, a `p` is part of that value.
    let has_p = |word: &str| {
        word.strip_prefix('-').is_some_and(|letters| letters.trim_start_matches(['d', 's', 'y']).starts_with('p'))
    };
    arguments.iter().any(|word| has_p(word) || word == "--prompt" || word.starts_with("--prompt="))
}

/// The rules for an agent with a `permissions.allow` list. The rules apply even if ccmail's hook is off, so each rule
/// names a whole command, with no wildcard.
pub(crate) fn allow_rules() -> impl Iterator<Item = Entry> {
    fixed_commands().map(|command| Entry::add("permissions.allow", format!("Bash({command})")))
}

/// Whether a rule in `permissions.allow` or `permissions.ask` is one of the broad rules that ccmail 0.1 installed.
pub(crate) fn is_wide_rule(key: &str, rule: &str) -> bool {
    const ALLOWED: [&str; 6] =
        ["ccsend *", "ccmail inbox --after *", "ccmail show *", "ccmail status *", "ccmail wait *", "ccmail watch *"];
    const ASKED: [&str; 4] = ["ccsend *--as *", "ccsend *--as=*", "ccmail inbox *--as*", "ccmail watch *--as*"];
    let command = rule.strip_prefix("Bash(").and_then(|rest| rest.strip_suffix(')')).unwrap_or_default();
    match key {
        "permissions.allow" => {
            ALLOWED.contains(&command) || (rule.starts_with("Read(//") && rule.ends_with("mailbox/msgs/**)"))
        }
        _ => {
            let path = ["ccsend *--file", "ccsend *--attach"].iter().find_map(|start| command.strip_prefix(start));
            ASKED.contains(&command) || path.is_some_and(|path| ["=*", " /*", " .*", " ~*", " $*"].contains(&path))
        }
    }
}

/// The rules for any of `tools` in a list such as `permissions.deny`. Yields each rule's specifier, such as `a/*` for
/// `Read(a/*)`, or `None` for a rule on the whole tool.
pub(crate) fn rules_for<'a>(list: &'a Value, tools: &'a [&str]) -> impl Iterator<Item = Option<&'a str>> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).filter_map(|rule| {
        let (tool, specifier) =
            rule.trim().split_once('(').map_or((rule.trim(), None), |(tool, rest)| (tool, rest.strip_suffix(')')));
        (tool == "*" || tools.contains(&tool))
            .then(|| specifier.map(str::trim).filter(|specifier| !["", "*"].contains(specifier)))
    })
}

/// Whether an allow rule for `tools` names a ccmail command with `--as`, `--file` or `--attach`. ccmail's hook normally
/// asks about those flags, but then leaves the decision to the user's rules.
pub(crate) fn allows_a_flag(permissions: &Value, tools: &[&str]) -> bool {
    rules_for(&permissions["allow"], tools).flatten().any(names_a_guarded_flag)
}

/// Adds the `deny` and `ask` rules on reading with `tools`. `permissions` is `None` if its file cannot be understood.
pub(crate) fn add_read_rules(
    rules: &mut FileRules,
    permissions: Option<&Value>,
    tools: &[&str],
    anchors: &Anchors<'_>,
) {
    let Some(permissions) = permissions else { return rules.add_everything(Restriction::Ask) };
    for (list, restriction) in [("deny", Restriction::Deny), ("ask", Restriction::Ask)] {
        for path in rules_for(&permissions[list], tools) {
            match path {
                Some(path) => rules.add_path(path, anchors, restriction),
                None => rules.add_everything(restriction),
            }
        }
    }
}

/// Adds the paths in a project's ignore file, such as `.geminiignore`, which the agent must not read.
pub(crate) fn add_ignore_file(rules: &mut FileRules, project: &Path, name: &str) {
    match session_core::read_small(&project.join(name)) {
        Ok(bytes) => rules.add_lines(project, &mailbox_core::text::decode(&bytes), Restriction::Ask),
        Err(error) if session_core::is_absent(&error) => {}
        Err(_) => rules.add_everything(Restriction::Ask),
    }
}

/// The advice on starting a watcher, for an agent whose installed hooks or plugin start one at the first prompt.
pub(crate) fn arming_by_setup(agent: Agent) -> String {
    format!("run ccmail setup {agent}, restart the session, and give it a prompt")
}
