//! What a client's user allows in from other sessions, and how that client was started.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::machine::{is_absent, read_small, variable};
use crate::{Agent, Client, Detail, Event, Machine, Source, process};

/// The `crossSessionInbound` setting, from the loosest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Inbound {
    Accept,
    Unset,
    Hold,
    Refuse,
}

/// The settings in force for a session, and its client's command line.
pub struct Policy {
    /// Managed settings, `--settings` and the user's file, the weightiest first.
    trusted: Vec<Layer>,
    project: Vec<Layer>,
    arguments: Option<Vec<String>>,
}

const BYPASS: &str = "bypassPermissions";

#[cfg(target_os = "macos")]
const MANAGED: &str = "/Library/Application Support/ClaudeCode";
#[cfg(not(target_os = "macos"))]
const MANAGED: &str = "/etc/claude-code";

/// One settings source. `Err` is one that exists and cannot be understood.
type Layer = Result<Value, ()>;

fn parse(bytes: &[u8]) -> Layer {
    let text = String::from_utf8_lossy(bytes);
    let options = jsonc_parser::ParseOptions::default();
    jsonc_parser::parse_to_serde_value(text.trim_start_matches('\u{feff}'), &options).map_err(drop)
}

fn layer(path: &Path) -> Layer {
    match read_small(path) {
        Err(error) if is_absent(&error) => Ok(Value::Null),
        other => parse(&other.map_err(drop)?),
    }
}

fn inbound(layer: &Layer) -> Inbound {
    match layer.as_ref().map(|settings| &settings["crossSessionInbound"]) {
        Ok(Value::Null) => Inbound::Unset,
        Ok(value) if value == "accept" => Inbound::Accept,
        Ok(value) if value == "refuse" => Inbound::Refuse,
        Ok(_) | Err(()) => Inbound::Hold,
    }
}

/// The value of `--flag VALUE` or `--flag=VALUE`.
fn flag<'a>(arguments: &'a [String], name: &str) -> Option<&'a str> {
    arguments.iter().enumerate().rev().find_map(|(at, argument)| match argument.strip_prefix(name)? {
        "" => arguments.get(at + 1).map(String::as_str),
        rest => rest.strip_prefix('='),
    })
}

fn arguments(client: Option<&Client>) -> Option<Vec<String>> {
    process::arguments(client?.process.as_ref()?.pid)
}

impl Policy {
    pub fn read(machine: &Machine, client: Option<&Client>) -> Policy {
        let known = arguments(client);
        let arguments = known.as_deref().unwrap_or_default();
        let home = client.and_then(|client| client.home.clone()).unwrap_or_else(|| Agent::Claude.home(machine));
        let cwd =
            client.and_then(|client| client.cwd.clone()).or_else(|| std::env::current_dir().ok()).unwrap_or_default();

        let drop_ins = std::fs::read_dir(Path::new(MANAGED).join("managed-settings.d")).into_iter().flatten().flatten();
        let mut managed: Vec<PathBuf> =
            drop_ins.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|e| e == "json")).collect();
        managed.sort_by(|a, b| b.cmp(a));
        managed.push(Path::new(MANAGED).join("managed-settings.json"));
        let given = flag(arguments, "--settings").map(|value| {
            if value.trim_start().starts_with('{') { parse(value.as_bytes()) } else { layer(&cwd.join(value)) }
        });
        let trusted: Vec<Layer> =
            managed.iter().map(|path| layer(path)).chain(given).chain([layer(&home.join("settings.json"))]).collect();
        // A session that has moved into one of its worktrees keeps the settings that it started with.
        let started_in =
            cwd.to_str().and_then(|cwd| cwd.split_once("/.claude/worktrees/")).map(|(main, _)| PathBuf::from(main));
        let folders = [Some(cwd.clone()), started_in]
            .into_iter()
            .flatten()
            .map(|folder| folder.join(".claude"))
            .filter(|folder| *folder != home);
        let project: Vec<Layer> = folders
            .flat_map(|folder| ["settings.local.json", "settings.json"].map(|name| layer(&folder.join(name))))
            .collect();

        Policy { trusted, project, arguments: known }
    }

    /// A repository's own files can tighten the user's choice, and never loosen it.
    pub fn inbound(&self) -> Inbound {
        let chosen = self.trusted.iter().map(inbound).find(|&value| value != Inbound::Unset).unwrap_or(Inbound::Unset);
        self.project.iter().map(inbound).filter(|&value| value > Inbound::Unset).fold(chosen, Inbound::max)
    }

    /// Whether the session runs in `bypassPermissions`, or that cannot be ruled out.
    pub fn may_bypass(&self, client: Option<&Client>, transcript: Option<&Source>) -> bool {
        let by_default =
            |layer: &Layer| layer.as_ref().map_or(true, |settings| settings["permissions"]["defaultMode"] == BYPASS);
        let skips =
            |argument: &String| argument.starts_with("--") && argument.ends_with("dangerously-skip-permissions");
        match (recorded_mode(transcript, client), &self.arguments) {
            (Some((mode, true)), _) => mode == BYPASS,
            (_, None) => true,
            (_, Some(arguments)) if arguments.iter().any(skips) => true,
            (earlier, Some(arguments)) => match flag(arguments, "--permission-mode") {
                Some(mode) => mode == BYPASS,
                None => {
                    self.trusted.iter().chain(&self.project).any(by_default)
                        || earlier.is_some_and(|(mode, _)| mode == BYPASS)
                }
            },
        }
    }
}

/// The last permission mode in the transcript, and whether this run of the client wrote it.
fn recorded_mode(transcript: Option<&Source>, client: Option<&Client>) -> Option<(String, bool)> {
    let (source, started_at) = (transcript?, client.and_then(|client| client.started_at).unwrap_or(0));
    source.windows().take(5).find_map(|mut cursor| {
        let (mut last, mut current) = (None, false);
        let mut note = |event| match event {
            Event::PermissionMode { mode, time } => {
                current |= time.is_some_and(|time| time >= started_at);
                last = Some((mode, current));
            }
            Event::Reply(Some(time)) => current |= time >= started_at,
            _ => {}
        };
        source.read(&mut cursor, Detail::Prose { marker: "\0" }, &mut note).ok()?;
        last
    })
}

/// Whether the client answers one prompt and exits, as `claude -p` does.
pub fn is_one_shot(client: Option<&Client>) -> bool {
    let arguments = arguments(client).unwrap_or_default();
    let prints = |argument: &String| {
        argument == "--print"
            || (argument.starts_with('-')
                && !argument.starts_with("--")
                && argument.len() <= 4
                && argument.contains('p'))
    };
    let headless =
        arguments.iter().any(prints) || variable("CLAUDE_CODE_ENTRYPOINT").is_some_and(|entry| entry == "sdk-cli");
    headless && flag(&arguments, "--input-format") != Some("stream-json")
}

/// Whether the client that started this process writes a transcript.
pub fn saves_transcript(client: Option<&Client>) -> bool {
    let on = |value: Option<String>| value.is_some_and(|value| !matches!(value.as_str(), "" | "0" | "false"));
    let own = |name| {
        client.and_then(|client| client.process.as_ref()).and_then(|process| process::variable(process.pid, name))
    };
    let nested = starts_monitors() && on(own("CLAUDE_CODE_CHILD_SESSION"));
    let declined = arguments(client)
        .is_some_and(|arguments| arguments.iter().any(|argument| argument == "--no-session-persistence"));
    !(on(variable("CLAUDE_CODE_SKIP_PROMPT_HISTORY"))
        || declined
        || (nested && !on(variable("CLAUDE_CODE_FORCE_SESSION_PERSISTENCE"))))
}

/// Whether the client that started this process is the terminal one, which also starts plugin monitors.
pub fn starts_monitors() -> bool {
    variable("CLAUDE_CODE_ENTRYPOINT").is_some_and(|entry| entry == "cli")
}
