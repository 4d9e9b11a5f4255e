//! The inbound policy of a Qwen Code client: which mail from other sessions its user allows.

use std::path::{Path, PathBuf};

use engine::addressee::Obstacle;
use mailbox_core::internal::Gate;
use serde_json::Value;
use session_core::{Client, Machine, is_absent, path_variable, process, read_small};

use super::AGENT;
use crate::qwen::mode::Mode;

const ACCEPT_COMMAND: &str = "ccmail setup qwen --accept-in-bypass";

#[cfg(target_os = "macos")]
const SYSTEM_SETTINGS: &str = "/Library/Application Support/QwenCode/settings.json";
#[cfg(not(target_os = "macos"))]
const SYSTEM_SETTINGS: &str = "/etc/qwen-code/settings.json";

/// The `agents.crossSessionInbound` setting, from the loosest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Inbound {
    Accept,
    Unset,
    Hold,
    Refuse,
}

/// A settings file's content. `None` if the file exists but cannot be read or parsed.
pub fn settings(path: &Path) -> Option<Value> {
    let bytes = match read_small(path) {
        Err(error) if is_absent(&error) => return Some(Value::Null),
        other => other.ok()?,
    };
    let text = String::from_utf8_lossy(&bytes);
    jsonc_parser::parse_to_serde_value(text.trim_start_matches('\u{feff}'), &Default::default()).ok()
}

/// The paths of the system settings and of the system defaults. `path` looks up an environment variable.
pub fn system_files(path: impl Fn(&'static str) -> Option<PathBuf>) -> (PathBuf, PathBuf) {
    let system = path("QWEN_CODE_SYSTEM_SETTINGS_PATH").unwrap_or_else(|| SYSTEM_SETTINGS.into());
    let defaults =
        path("QWEN_CODE_SYSTEM_DEFAULTS_PATH").unwrap_or_else(|| system.with_file_name("system-defaults.json"));
    (system, defaults)
}

/// The settings files in force for a session.
pub struct Policy {
    /// The system settings, the user's settings and the system defaults, highest precedence first.
    trusted: [Option<Value>; 3],
    workspace: Option<Value>,
}

impl Policy {
    pub fn read(machine: &Machine, client: Option<&Client>) -> Policy {
        let cwd =
            client.and_then(|client| client.cwd.clone()).or_else(|| std::env::current_dir().ok()).unwrap_or_default();
        // Prefer the client's environment variables, which may differ from the sender's.
        let pid = client.and_then(|client| client.process.as_ref()).map(|process| process.pid);
        let path = |name| {
            let clients = pid.and_then(|pid| process::variable(pid, name)).filter(|value| !value.is_empty());
            clients.map(|value| expand(machine, &cwd, &value)).or_else(|| path_variable(name))
        };
        let (system, defaults) = system_files(path);
        let user = path("QWEN_HOME").unwrap_or_else(|| AGENT.home(machine)).join("settings.json");
        Policy {
            trusted: [system, user, defaults].map(|path| settings(&path)),
            // In the home folder, `.qwen/settings.json` is the user's own file, not a workspace's.
            workspace: if cwd == machine.home { Some(Value::Null) } else { settings(&cwd.join(".qwen/settings.json")) },
        }
    }

    /// Each file's `permissions`, or `None` for a file that cannot be read or parsed.
    pub fn permissions(&self) -> impl Iterator<Item = Option<&Value>> {
        self.trusted.iter().chain([&self.workspace]).map(|settings| Some(&settings.as_ref()?["permissions"]))
    }

    /// What stops mail that a session in `mode` has not asked for, if anything does.
    pub fn obstacle(&self, mode: Mode) -> Option<Obstacle> {
        let obstacle = |gate, why: &str, lift: &str| Some(Obstacle { gate, why: why.into(), lift: lift.into() });
        let change = "remove agents.crossSessionInbound from Qwen Code's settings, or set it to \"accept\"";
        match (self.inbound(), mode) {
            (Inbound::Refuse, _) => obstacle(Gate::Refuse, "agents.crossSessionInbound is \"refuse\"", change),
            (Inbound::Hold, _) => obstacle(
                Gate::Hold,
                "agents.crossSessionInbound is \"hold\", or its value or a settings file cannot be understood",
                change,
            ),
            _ if self.is_messaging_off() => obstacle(
                Gate::Hold,
                "messages between sessions are turned off",
                "remove agents.crossSessionMessaging from Qwen Code's settings",
            ),
            (Inbound::Unset, Mode::Unreviewed) => obstacle(
                Gate::AskedOnly,
                "it may be in auto, auto-edit or yolo mode, and act with no prompt",
                &format!("give it a prompt in the default approval mode, or restart it after: {ACCEPT_COMMAND}"),
            ),
            (Inbound::Unset, Mode::Prompting) | (Inbound::Accept, _) => None,
        }
    }

    /// The inbound policy in force. A workspace can tighten the user's choice, but not loosen it.
    fn inbound(&self) -> Inbound {
        let chosen = self.trusted.iter().map(inbound).find(|&value| value != Inbound::Unset).unwrap_or(Inbound::Unset);
        let in_workspace = inbound(&self.workspace);
        if in_workspace > Inbound::Unset { chosen.max(in_workspace) } else { chosen }
    }

    /// Whether `agents.crossSessionMessaging` makes the session unreachable.
    fn is_messaging_off(&self) -> bool {
        let is_off = |settings: &Option<Value>| match &settings.as_ref()?["agents"]["crossSessionMessaging"] {
            Value::Null => None,
            value => Some(*value != true),
        };
        self.trusted.iter().find_map(is_off) == Some(true) || is_off(&self.workspace) == Some(true)
    }
}

fn inbound(settings: &Option<Value>) -> Inbound {
    match settings.as_ref().map(|settings| &settings["agents"]["crossSessionInbound"]) {
        Some(Value::Null) => Inbound::Unset,
        Some(value) if value == "accept" => Inbound::Accept,
        Some(value) if value == "refuse" => Inbound::Refuse,
        Some(_) | None => Inbound::Hold,
    }
}

/// A path from a setting or a variable, which may start with `~/` or be relative to `base`.
pub fn expand(machine: &Machine, base: &Path, path: &str) -> PathBuf {
    path.strip_prefix("~/").map_or_else(|| base.join(path), |rest| machine.home.join(rest))
}
