//! For `doctor`: the settings and variables by which an agent stops running what set-up has installed.

use std::path::{Path, PathBuf};

use engine::findings::Findings;
use engine::setup::record::read_settings;
use mailbox_core::text::decode;
use serde_json::Value;
use session_core::{Checkout, read_small, variable};

pub(crate) const NO_HOOKS: &str = "turns hooks off, so no mail arrives";

/// Settings files, the weightiest first.
pub(crate) struct Layers(pub Vec<(PathBuf, Value)>);

impl Layers {
    /// A file that cannot be understood is left out.
    pub fn read(paths: impl IntoIterator<Item = PathBuf>) -> Layers {
        Layers(
            paths.into_iter().filter_map(|path| read_settings(&path).ok().map(|settings| (path, settings))).collect(),
        )
    }

    /// The same, for an agent that skips a file with a comment or a trailing comma.
    pub fn read_strict(paths: impl IntoIterator<Item = PathBuf>) -> Layers {
        Layers::read(paths.into_iter().filter(|path| strict_json_error(path).is_none()))
    }

    /// Each value of `key`, whose parts are joined by dots, with its file.
    pub fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = (&'a Path, &'a Value)> {
        let values =
            self.0.iter().map(move |(path, all)| (&**path, key.split('.').fold(all, |inner, part| &inner[part])));
        values.filter(|(_, value)| !value.is_null())
    }

    /// Reports a fault if the value of `key` that is in force has `effect`.
    pub fn check(&self, findings: &mut Findings, key: &str, is_off: impl Fn(&Value) -> bool, effect: &str) {
        if let Some((path, _)) = self.all(key).next().filter(|(_, value)| is_off(value)) {
            findings.fault(format!("{} {effect}", path.display()), format!("remove {key}"));
        }
    }
}

pub(crate) fn is_true(value: &Value) -> bool {
    *value == true
}

pub(crate) fn is_false(value: &Value) -> bool {
    *value == false
}

/// Whether a variable's value turns its switch on.
pub(crate) fn is_on(value: &str) -> bool {
    ["1", "true", "yes", "on", "y"].contains(&value.trim().to_ascii_lowercase().as_str())
}

/// Where a switch that is a variable can be set, beside this process's environment.
#[derive(Default)]
pub(crate) struct Variables<'a> {
    /// Settings with an `env` table.
    pub layers: Option<&'a Layers>,
    /// Files of `NAME=value` lines.
    pub env_files: &'a [PathBuf],
}

impl Variables<'_> {
    /// Reports a fault for each place that gives `name` a value that has `effect`.
    pub fn check(&self, findings: &mut Findings, name: &str, is_off: impl Fn(&str) -> bool, effect: &str) {
        let (key, mut values) = (format!("env.{name}"), Vec::new());
        values.extend(variable(name).map(|value| ("this shell".to_owned(), value)));
        if let Some((path, value)) = self.layers.and_then(|layers| layers.all(&key).next()) {
            values.push((path.display().to_string(), value.as_str().map_or_else(|| value.to_string(), str::to_owned)));
        }
        for path in self.env_files {
            values.extend(in_env_file(path, name).map(|value| (path.display().to_string(), value)));
        }
        for (place, _) in values.iter().filter(|(_, value)| is_off(value)) {
            findings.fault(format!("{name} in {place} {effect}"), format!("unset {name}"));
        }
    }
}

fn in_env_file(path: &Path, name: &str) -> Option<String> {
    let bytes = read_small(path).ok()?;
    let value = |line: &str| {
        let (_, value) = line.split_once('=').filter(|(key, _)| key.trim().trim_start_matches("export ") == name)?;
        Some(value.split(" #").next()?.trim().trim_matches(['"', '\'']).to_owned())
    };
    decode(&bytes).lines().rev().find_map(value)
}

/// Why a file that exists is not plain JSON. A byte-order mark is not counted.
pub(crate) fn strict_json_error(path: &Path) -> Option<String> {
    let bytes = read_small(path).ok()?;
    let text = decode(&bytes);
    serde_json::from_str::<Value>(&text).err().filter(|_| !text.trim().is_empty()).map(|error| error.to_string())
}

/// The current directory, whose project's settings count too.
pub(crate) fn here() -> PathBuf {
    std::env::current_dir().unwrap_or_default()
}

/// The top of the current directory's worktree, or else that directory.
pub(crate) fn top_of_here() -> PathBuf {
    Checkout::around(&here()).and_then(|checkout| checkout.top).unwrap_or_else(here)
}
