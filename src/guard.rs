//! The loop guard: counting how far a chain of mail has gone with no human and no work in it.

use std::time::Duration;

use mailbox_core::Slot;
use mailbox_core::frame::NOTICE_START;
use mailbox_core::time::since;
use session_core::{Detail, Event, Role, Source};

/// Without a transcript to consult, a pause this long is taken to have broken the chain.
const BLIND_PAUSE: Duration = Duration::from_secs(600);
const OUR_COMMANDS: [&str; 4] = ["ccsend", "ccmail", "ccread", "ccarm"];
/// Commands that only feed or pace ours.
const PLUMBING: [&str; 10] = ["echo", "printf", "cat", "sleep", "cd", "true", ":", "head", "tail", "jq"];

/// The hop count of the next message from the session that owns `own`.
pub fn next_hop(own: &Slot, transcript: Option<&Source>) -> u32 {
    let Some((hops, at)) = own.latest_hops() else { return 1 };
    let worked = |source: &Source| {
        // The newest records are the likeliest to show work, and the cheapest to read.
        for mut cursor in source.windows().take(6) {
            let (mut worked, mut reached_back) = (false, false);
            let mut note = |event| match event {
                Event::Said { role: Role::Human, text, time, .. } => {
                    worked |= time > Some(at) && !text.starts_with(NOTICE_START)
                }
                Event::Call { name, input, time, .. } => worked |= time > Some(at) && !is_ours(&name, &input),
                Event::Reply(Some(time)) => reached_back |= time < at,
                _ => {}
            };
            source.read(&mut cursor, Detail::Full, &mut note).ok()?;
            if worked || reached_back {
                return Some(worked);
            }
        }
        Some(false)
    };
    let broken =
        transcript.filter(|source| source.agent.confirms()).and_then(worked).unwrap_or_else(|| since(at) > BLIND_PAUSE);
    if broken { 1 } else { hops.saturating_add(1) }
}

/// Whether a tool call does nothing but handle mail.
fn is_ours(tool: &str, input: &str) -> bool {
    if ["ToolSearch", "Skill", "read_bash"].contains(&tool)
        || (tool.eq_ignore_ascii_case("read") && input.contains("/msgs/"))
    {
        return true;
    }
    // Keep only what the shell would run: nothing in quotes, and nothing from a here-document on.
    let (mut bare, mut quote, mut characters) = (String::new(), None, input.chars());
    while let Some(character) = characters.next() {
        match (quote, character) {
            (None | Some('"'), '\\') => _ = characters.next(),
            (None, '"' | '\'') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            (None, '\n') if bare.contains("<<") => break,
            (None, _) => bare.push(character),
            (Some(_), _) => {}
        }
    }
    let bare = bare.replace(">&", ">");
    let programs: Vec<&str> = bare
        .split([';', '&', '|', '\n', '(', ')'])
        .filter_map(|command| {
            command.split_whitespace().find(|word| !word.contains('=') && *word != "$")?.rsplit('/').next()
        })
        .collect();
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
