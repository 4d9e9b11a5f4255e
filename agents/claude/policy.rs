//! The inbound policy of a Claude Code client: which mail its user allows, and how the client was started.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use engine::addressee::Obstacle;
use engine::autonomy::Autonomy;
use engine::powers::driving::last_mode;
use engine::repositories::repository::Repository;
use mailbox_core::internal::Gate;
use mailbox_core::time::since;
use serde_json::Value;
use session_core::process::{self, Process};
use session_core::{
    Checkout, Client, Detail, Event, Liveness, Machine, Session, Source, StateEntry, hash, is_absent, modified_at,
    read_small, variable, write_private,
};

use super::AGENT;
use super::jobs::Job;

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
    /// Managed settings, `--settings` and the user's file, highest precedence first.
    trusted: Vec<Layer>,
    project: Vec<Layer>,
    arguments: Option<Vec<String>>,
    /// The path of the note that exists if the client started with `bypassPermissions` as its default mode.
    start_note: Option<PathBuf>,
    /// The inbound policy in `--settings`, and the path of the note that records this policy. A sandboxed command reads
    /// the note, because the sandbox hides the client's command line.
    flag_note: Option<(Inbound, PathBuf)>,
}

pub(super) const ACCEPT_COMMAND: &str = "ccmail setup claude --accept-in-bypass";
const KEEP_START_NOTES: Duration = Duration::from_secs(365 * 86_400);
/// The folders, in the state folder, for the notes that are written when a client starts.
pub(super) const INBOUND_NOTES: &str = "inbound";
pub(super) const BYPASS_NOTES: &str = "bypass";
const FLAG_PLACE: &str = "its --settings";
pub(super) const BYPASS: &str = "bypassPermissions";

#[cfg(target_os = "macos")]
const MANAGED: &str = "/Library/Application Support/ClaudeCode";
#[cfg(not(target_os = "macos"))]
const MANAGED: &str = "/etc/claude-code";

/// One source of settings.
pub(super) struct Layer {
    /// Where the settings come from: a file's path, or the `--settings` flag.
    pub place: String,
    /// `None` if the source exists but cannot be read or parsed.
    pub settings: Option<Value>,
}

impl Layer {
    fn parse(place: String, bytes: &[u8]) -> Layer {
        let (text, options) = (String::from_utf8_lossy(bytes), jsonc_parser::ParseOptions::default());
        Layer {
            place,
            settings: jsonc_parser::parse_to_serde_value(text.trim_start_matches('\u{feff}'), &options).ok(),
        }
    }

    pub(super) fn read(path: &Path) -> Layer {
        let place = path.display().to_string();
        match read_small(path) {
            Ok(bytes) => Layer::parse(place, &bytes),
            Err(error) => Layer { place, settings: is_absent(&error).then_some(Value::Null) },
        }
    }

    /// Reads the value of `--settings`: inline JSON, or a path. A relative path starts at the directory where the
    /// client started, which the client may since have left for a worktree.
    fn given(value: &str, cwd: &Path, client: Option<&Client>) -> Layer {
        let place = FLAG_PLACE.to_owned();
        if value.trim_start().starts_with('{') {
            return Layer::parse(place, value.as_bytes());
        }
        let shells = client.and_then(|client| process::variable(client.pid?, "PWD")).map(PathBuf::from);
        let folders = [started_in(cwd), Some(cwd), shells.as_deref()];
        let path = folders.into_iter().flatten().map(|folder| folder.join(value)).find(|path| path.exists());
        path.map_or(Layer { place, settings: None }, |path| Layer::read(&path))
    }

    fn inbound(&self) -> Inbound {
        match self.settings.as_ref().map(|settings| &settings["crossSessionInbound"]) {
            Some(Value::Null) => Inbound::Unset,
            Some(value) if value == "accept" => Inbound::Accept,
            Some(value) if value == "refuse" => Inbound::Refuse,
            Some(_) | None => Inbound::Hold,
        }
    }

    /// How these settings keep mail from a session. `None` if they let mail through.
    pub(super) fn obstacle(&self) -> Option<Obstacle> {
        let gate = match self.inbound() {
            Inbound::Accept | Inbound::Unset => return None,
            Inbound::Hold => Gate::Hold,
            Inbound::Refuse => Gate::Refuse,
        };
        let place = &self.place;
        let (why, lift) = match self.settings.as_ref().map(|settings| &settings["crossSessionInbound"]) {
            Some(value) => (format!("{place} sets crossSessionInbound to {value}"), "remove that setting"),
            None => (format!("{place} cannot be read"), "correct that file"),
        };
        Some(Obstacle { gate, why, lift: lift.to_owned() })
    }

    fn has_permission(&self, key: &str, value: &str) -> bool {
        self.settings.as_ref().is_some_and(|settings| settings["permissions"][key] == value)
    }
}

/// The value of `--flag VALUE` or `--flag=VALUE`.
fn flag<'a>(arguments: &'a [String], name: &str) -> Option<&'a str> {
    arguments.iter().enumerate().rev().find_map(|(at, argument)| match argument.strip_prefix(name)? {
        "" => arguments.get(at + 1).map(String::as_str),
        rest => rest.strip_prefix('='),
    })
}

/// Describes a client from its process alone, for when its registry entry is missing or half written.
pub(super) fn unregistered(session: &str, process: Option<Process>, cwd: Option<PathBuf>) -> Client {
    let key = process.as_ref().map(process_key).unwrap_or_default();
    Client {
        pid: process.as_ref().map(|process| process.pid),
        process,
        cwd,
        ..Client::new(AGENT, session.to_owned(), key, Liveness::Alive)
    }
}

fn process_key(process: &Process) -> String {
    format!("{}@{}", process.pid, process.start)
}

pub(super) fn arguments(client: Option<&Client>) -> Option<Vec<String>> {
    let own = process::arguments(client?.process.as_ref()?.pid)?;
    match Job::of(client?) {
        Some(job) => Some([own, job.respawn_flags?].concat()),
        None => Some(own),
    }
}

impl Policy {
    pub fn read(machine: &Machine, client: Option<&Client>) -> Policy {
        let known = arguments(client);
        let arguments = known.as_deref().unwrap_or_default();
        let home = client.and_then(|client| client.home.clone()).unwrap_or_else(|| AGENT.home(machine));
        let cwd =
            client.and_then(|client| client.cwd.clone()).or_else(|| std::env::current_dir().ok()).unwrap_or_default();

        let managed = managed_files();
        let path_for =
            |folder, key: &str| machine.state_path(StateEntry::AgentNotes(folder)).join(format!("{:016x}", hash(key)));
        let note = |folder| client.map(|client| path_for(folder, &client.key));
        let start_note = client
            .and_then(|client| client.process.as_ref())
            .map(|process| path_for(BYPASS_NOTES, &process_key(process)));
        let given = match known {
            Some(_) => flag(arguments, "--settings").map(|value| Layer::given(value, &cwd, client)),
            None => note(INBOUND_NOTES).map(|note| Layer { place: FLAG_PLACE.to_owned(), ..Layer::read(&note) }),
        };
        let flag_note = given.as_ref().map(Layer::inbound).zip(note(INBOUND_NOTES));
        let users = home.join("settings.json");
        let trusted = managed.iter().map(|path| Layer::read(path)).chain(given).chain([Layer::read(&users)]).collect();
        Policy { trusted, project: project_layers(&cwd, &users), arguments: known, start_note, flag_note }
    }

    pub(super) fn layers(&self) -> impl Iterator<Item = &Layer> {
        self.trusted.iter().chain(&self.project)
    }

    pub fn autonomy(&self, session: &Session) -> Autonomy {
        // Assume that the client prompts if its command line is unknown. Either this process is in a sandbox, which
        // hides the command line, or the client has stopped and will be judged again when it runs.
        let Some(arguments) = &self.arguments else { return Autonomy::Confined };
        if self.bypass_risk(session.clients.first(), session.transcript()).is_none() {
            return Autonomy::Confined;
        }
        let starts_so =
            || arguments.iter().any(|word| word == "--dangerously-skip-permissions" || word.ends_with(BYPASS));
        let is_bypassing = session.transcript().and_then(last_mode).map_or_else(starts_so, |mode| mode == BYPASS);
        if is_bypassing { Autonomy::Unattended } else { Autonomy::Unknown }
    }

    fn bypass_default(&self) -> Option<&Layer> {
        self.layers().find(|layer| layer.has_permission("defaultMode", BYPASS))
    }

    /// Records the facts about the client's start that later readers of the policy cannot find out.
    ///
    /// For example, a client that started with `bypassPermissions` as its default can stay in that mode after the
    /// setting has changed.
    pub fn note_start(&self) {
        if let Some((layer, note)) = self.bypass_default().zip(self.start_note.as_ref()) {
            write_note(note, &layer.place);
        }
        match &self.flag_note {
            Some((Inbound::Hold, note)) => write_note(note, r#"{"crossSessionInbound": "hold"}"#),
            Some((Inbound::Refuse, note)) => write_note(note, r#"{"crossSessionInbound": "refuse"}"#),
            Some((Inbound::Accept | Inbound::Unset, _)) | None => {}
        }
    }

    /// The layer that decides the inbound policy. A repository's files can tighten the user's choice, but not loosen
    /// it.
    fn deciding_layer(&self) -> Option<&Layer> {
        let chosen = self.trusted.iter().find(|layer| layer.inbound() != Inbound::Unset);
        let tighter = self.project.iter().filter(|layer| layer.inbound() > Inbound::Unset);
        chosen.into_iter().chain(tighter).max_by_key(|layer| layer.inbound())
    }

    pub fn inbound(&self) -> Inbound {
        self.deciding_layer().map_or(Inbound::Unset, Layer::inbound)
    }

    /// Why the session may be in `bypassPermissions` now. `None` if that mode is ruled out.
    ///
    /// In a client that was started with the mode allowed, Shift+Tab switches to the mode and leaves no record until
    /// the next prompt.
    pub fn bypass_risk(&self, client: Option<&Client>, transcript: Option<&Source>) -> Option<String> {
        let recorded = recorded_mode(transcript, client);
        if recorded.as_ref().is_some_and(|mode| mode.is_bypass && mode.is_from_this_run) {
            return Some("it has been in bypassPermissions mode since it started".to_owned());
        }
        let Some(arguments) = &self.arguments else {
            // A sandbox hides the client's command line.
            let is_unknown = client.is_some() || recorded.is_none_or(|mode| !mode.is_from_this_run);
            return is_unknown.then(|| "its permission mode cannot be told".to_owned());
        };
        let given = flag(arguments, "--permission-mode");
        let skips = |word: &&String| word.starts_with("--") && word.ends_with("dangerously-skip-permissions");
        let cause = if let Some(word) = arguments.iter().find(skips) {
            format!("it was started with {word}")
        } else if given == Some(BYPASS) {
            format!("it was started with --permission-mode {BYPASS}")
        } else if given.is_some() {
            return None;
        } else if let Some(layer) = self.bypass_default() {
            format!("{} sets defaultMode to {BYPASS}", layer.place)
        } else if self.start_note.as_ref().is_some_and(|note| note.exists()) {
            format!("defaultMode was {BYPASS} when it started")
        } else if recorded.is_some_and(|mode| mode.is_bypass) {
            "it was last run without permission prompts".to_owned()
        } else {
            return None;
        };
        Some(format!("{cause}, so it can be in {BYPASS} mode with no record of that"))
    }

    /// What keeps unrequested mail from the session, with the reason and the remedy. `None` if nothing does.
    pub fn obstacle(&self, client: Option<&Client>, transcript: Option<&Source>) -> Option<Obstacle> {
        let Some(layer) = self.deciding_layer() else {
            let why = self.bypass_risk(client, transcript)?;
            let lift = format!("{ACCEPT_COMMAND}, or start the session so that it cannot bypass permissions");
            return Some(Obstacle { gate: Gate::AskedOnly, why, lift });
        };
        layer.obstacle()
    }
}

/// Writes `note`, and removes the expired notes in the same folder.
fn write_note(note: &Path, text: &str) {
    let is_old = |path: &PathBuf| modified_at(path).is_some_and(|at| since(at) > KEEP_START_NOTES);
    let others = note.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    for old in others.map(|entry| entry.path()).filter(is_old) {
        let _ = std::fs::remove_file(old);
    }
    // A failure is ignored, because the watcher applies the setting even without the note.
    let _ = write_private(note, &[text.as_bytes()]);
}

/// The checkout that a session started in, if `cwd` is in one of that checkout's `.claude/worktrees`. The session keeps
/// that checkout's settings.
fn started_in(cwd: &Path) -> Option<&Path> {
    Some(Path::new(cwd.to_str()?.split_once("/.claude/worktrees/")?.0))
}

/// The administrator's settings files, highest precedence first.
pub(super) fn managed_files() -> Vec<PathBuf> {
    let drop_ins = std::fs::read_dir(Path::new(MANAGED).join("managed-settings.d")).into_iter().flatten().flatten();
    let mut managed: Vec<PathBuf> =
        drop_ins.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|e| e == "json")).collect();
    managed.sort_by(|a, b| b.cmp(a));
    managed.push(Path::new(MANAGED).join("managed-settings.json"));
    managed
}

/// Reads the project settings of a session in `cwd`. In the home folder, the user's own file `users` would also count
/// as a project file, so `users` is left out.
pub(super) fn project_layers(cwd: &Path, users: &Path) -> Vec<Layer> {
    // The Bash sandbox mounts a device over a missing project file, so that no command can create the file.
    let is_masked = |path: &Path| path.metadata().is_ok_and(|meta| meta.file_type().is_char_device());
    project_files(cwd).iter().filter(|path| *path != users && !is_masked(path)).map(|path| Layer::read(path)).collect()
}

/// The paths of the project settings files for a session in `cwd`.
pub(super) fn project_files(cwd: &Path) -> Vec<PathBuf> {
    const LOCAL: &str = ".claude/settings.local.json";
    let folders = [cwd].into_iter().chain(started_in(cwd));
    let mut files: Vec<PathBuf> =
        folders.flat_map(|folder| [folder.join(LOCAL), folder.join(".claude/settings.json")]).collect();
    // The main checkout's local settings apply to the whole repository. A repository with no main checkout keeps local
    // settings at the top of each worktree.
    let checkouts: Vec<PathBuf> = match Checkout::around(cwd) {
        Some(Checkout { top: Some(top), common, .. }) => {
            Repository { common }.main_checkout().into_iter().chain([top]).collect()
        }
        // No checkout was found, but git might find one, so count every ancestor that has a `.git`. An extra file is
        // safe, because project files only tighten the policy.
        _ => cwd.ancestors().filter(|folder| folder.join(".git").exists()).map(Path::to_owned).collect(),
    };
    files.extend(checkouts.iter().map(|checkout| checkout.join(LOCAL)));
    files
}

/// What a transcript's latest records say of the permission mode.
struct RecordedMode {
    /// Whether any record of the client's current run shows `bypassPermissions`. If the run has no record of the mode,
    /// whether the last record of an earlier run shows it.
    is_bypass: bool,
    is_from_this_run: bool,
}

fn recorded_mode(transcript: Option<&Source>, client: Option<&Client>) -> Option<RecordedMode> {
    let (source, started_at) = (transcript?, client.and_then(|client| client.started_at).unwrap_or(0));
    source.windows().take(5).find_map(|mut cursor| {
        let (mut last, mut is_from_this_run) = (None, false);
        let mut note = |event| match event {
            Event::PermissionMode { mode, time } => {
                is_from_this_run |= time.is_some_and(|time| time >= started_at);
                let was_bypass = last.take().is_some_and(|last: RecordedMode| last.is_bypass && last.is_from_this_run);
                last = Some(RecordedMode { is_bypass: was_bypass || mode == BYPASS, is_from_this_run });
            }
            Event::Reply(Some(time)) => is_from_this_run |= time >= started_at,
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

/// Whether the client that started this process is the terminal client, the only kind that starts plugin monitors.
pub fn starts_monitors() -> bool {
    variable("CLAUDE_CODE_ENTRYPOINT").is_some_and(|entry| entry == "cli")
}
