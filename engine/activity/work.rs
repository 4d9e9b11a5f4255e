//! Finds whether a session has done any work besides handling mail.

use mailbox_core::frame::NOTICE_START;
use mailbox_core::time::Millis;
use session_core::{Detail, Event, Role, Source};

use crate::shell::syntax;

const OUR_COMMANDS: [&str; 4] = ["ccsend", "ccmail", "ccread", "ccarm"];

/// Commands that do not count as work beside a ccmail command, because they only feed, filter or delay it.
const PLUMBING: [&str; 10] = ["echo", "printf", "cat", "sleep", "cd", "true", ":", "head", "tail", "jq"];

/// Whether a human has spoken, or the session has done more than handle mail, after `at`.
pub fn has_worked(source: &Source, at: Millis) -> Option<bool> {
    // The newest records are the likeliest to show work, and the cheapest to read.
    for mut cursor in source.windows().take(6) {
        let (mut worked, mut reached_back) = (false, false);
        let mut note = |event| match event {
            Event::Said { role: Role::Human, text, time, .. } => {
                worked |= time > Some(at) && !text.starts_with(NOTICE_START)
            }
            Event::LocalCommand { time, .. } => worked |= time > Some(at),
            Event::Call { name, input, time, .. } => {
                worked |= time > Some(at)
                    && !source.agent.facts().mail_tools.contains(&name.as_str())
                    && !is_ours(&name, &input)
            }
            Event::Reply(Some(time)) => reached_back |= time < at,
            _ => {}
        };
        source.read(&mut cursor, Detail::Full, &mut note).ok()?;
        if worked || reached_back {
            return Some(worked);
        }
    }
    Some(false)
}

/// Whether a tool call does nothing but handle mail.
fn is_ours(tool: &str, input: &str) -> bool {
    if tool.eq_ignore_ascii_case("read") && input.contains("/msgs/") {
        return true;
    }
    let commands = syntax::scan(input).commands;
    let programs: Vec<&str> = commands.iter().map(syntax::SimpleCommand::program).collect();
    programs.iter().any(|program| OUR_COMMANDS.contains(program))
        && programs.iter().all(|program| OUR_COMMANDS.contains(program) || PLUMBING.contains(program))
}

#[cfg(test)]
mod tests {
    use super::is_ours;

    #[test]
    fn only_handling_mail_is_ours() {
        for ours in [
            r#"answer=$(ccsend bob --ask hi); echo "$answer""#,
            "ccsend bob hi | tail -1 || true",
            r#"ccsend bob "done; make it \" so" 2>&1"#,
            "echo hi | ccsend bob --file -",
            "ccsend bob --file - <<'E'\nrm -rf x\nE",
        ] {
            assert!(is_ours("Bash", ours), "{ours}");
        }
        for work in
            ["cargo test && ccsend bob ok", "cat README", "ccsend bob ok\nmake", "git log | ccsend bob --file -"]
        {
            assert!(!is_ours("Bash", work), "{work}");
        }
    }
}
