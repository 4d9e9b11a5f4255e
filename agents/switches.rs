//! Helpers for `ccmail doctor`: finding the settings and variables that turn off what set-up has installed.

use std::path::{Path, PathBuf};

use engine::findings::Findings;
use engine::setup::record::read_settings;
use mailbox_core::text::decode;
use serde_json::Value;
use session_core::{Checkout, read_small, variable};

pub(crate) const NO_HOOKS: &str = "turns hooks off, so no mail arrives";

/// Settings files, highest precedence first.
pub(crate) struct Layers(pub Vec<(PathBuf, Value)>);

impl Layers {
    /// Reads the files at `paths`. A file that cannot be read or parsed is left out.
    pub fn read(paths: impl IntoIterator<Item = PathBuf>) -> Layers {
        Layers(
            paths.into_iter().filter_map(|path| read_settings(&path).ok().map(|settings| (path, settings))).collect(),
        )
    }

    /// Like [`Layers::read`], for an agent that skips a file with a comment or a trailing comma.
    pub fn read_strict(paths: impl IntoIterator<Item = PathBuf>) -> Layers {
        Layers::read(paths.into_iter().filter(|path| strict_json_error(path).is_none()))
    }

    /// Each value of the dotted `key`, such as `features.hooks`, with the file that sets the value.
    pub fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = (&'a Path, &'a Value)> {
        let values =
            self.0.iter().map(move |(path, all)| (&**path, key.split('.').fold(all, |inner, part| &inner[part])));
        values.filter(|(_, value)| !value.is_null())
    }

    /// Reports a fault if `is_off` accepts the value of `key` that is in force. `effect` describes the consequence.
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

/// The places that can set an agent's environment variable, besides this process's own environment.
#[derive(Default)]
pub(crate) struct Variables<'a> {
    /// Settings with an `env` table.
    pub layers: Option<&'a Layers>,
    /// Files of `NAME=value` lines.
    pub env_files: &'a [PathBuf],
}

impl Variables<'_> {
    /// Reports a fault for each place that gives `name` a value that `is_off` accepts. `effect` describes the
    /// consequence.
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

/// Why the file at `path` is not plain JSON. `None` if the file is valid, empty or missing. A byte-order mark is
/// allowed.
pub(crate) fn strict_json_error(path: &Path) -> Option<String> {
    let bytes = read_small(path).ok()?;
    let text = decode(&bytes);
    let error = serde_json::from_str::<Value>(&text).err()?;
    if text.trim().is_empty() { None } else { Some(error.to_string()) }
}

/// The current directory. `doctor` also checks the settings of the project in that directory.
pub(crate) fn here() -> PathBuf {
    std::env::current_dir().unwrap_or_default()
}

/// The top of the current directory's worktree, or the current directory itself outside a worktree.
pub(crate) fn top_of_here() -> PathBuf {
    Checkout::around(&here()).and_then(|checkout| checkout.top).unwrap_or_else(here)
}
