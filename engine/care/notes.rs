//! Checkpoints: a session's conversation, kept as a git note on a commit.
//!
//! A note holds one line of JSON per session. Each is whole, so that it can be read with no other note and no transcript.

use std::io::Write;
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use session_core::{Millis, Turn, Usage};

use crate::delivering::json::json_line;
use crate::failure::{Failure, Result};

/// git neither pushes nor fetches this unless it is told to.
pub const NOTES_REF: &str = "refs/notes/ccmail";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub format: u32,
    pub session: String,
    /// Its agent's name.
    pub agent: String,
    pub title: Option<String>,
    pub commit: String,
    pub taken_at: Millis,
    /// The commit of the snapshot that this one continues. A full snapshot has none.
    pub base: Option<String>,
    /// How many of `turns` that snapshot had.
    pub base_turns: usize,
    /// The tokens used since that snapshot, and in all.
    pub usage: Option<Usage>,
    pub total_usage: Option<Usage>,
    pub turns: Vec<Turn>,
}

/// The notes of the repository that the current directory is in.
pub struct Notes {
    git_dir: std::path::PathBuf,
}

fn git(arguments: &[&str], input: &[u8]) -> Result<String> {
    let mut command = Command::new("git");
    // The notes' own history is ccmail's work, and must not depend on the user having an identity.
    for role in ["AUTHOR", "COMMITTER"] {
        command.env(format!("GIT_{role}_NAME"), "ccmail").env(format!("GIT_{role}_EMAIL"), "ccmail@localhost");
    }
    let child = command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.map_err(|error| Failure::no(format!("cannot run git: {error}")))?;
    // If git has given up already, its own message says why.
    let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input));
    let output = child.wait_with_output().map_err(Failure::no)?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(Failure::no(format!("git: {}", text(&output.stderr))))
    }
}

fn parse(lines: &str) -> Vec<Snapshot> {
    lines.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

impl Notes {
    pub fn here() -> Result<Notes> {
        let git_dir = git(&["rev-parse", "--git-common-dir"], b"")
            .map_err(|failure| failure.hint("run this inside a git repository"))?;
        Ok(Notes { git_dir: git_dir.into() })
    }

    /// The full id of a commit.
    pub fn commit(&self, name: &str) -> Result<String> {
        git(&["rev-parse", "--verify", "--quiet", &format!("{name}^{{commit}}")], b"")
            .map_err(|_| Failure::no(format!("{name} is no commit in this repository")))
    }

    pub fn on(&self, commit: &str) -> Vec<Snapshot> {
        // A commit with no note is an error to git.
        parse(&git(&["notes", "--ref", NOTES_REF, "show", "--", commit], b"").unwrap_or_default())
    }

    /// A session's latest snapshot, on any commit.
    pub fn latest(&self, session: &str) -> Option<Snapshot> {
        // Only the start of each line is fetched, since the snapshots of a long session add up.
        let pattern = format!(r#"^\{{"format":1,"session":"{session}",.*"commit":"[0-9a-f]+","taken_at":[0-9]+"#);
        let heads = git(
            &[
                "-C",
                &self.git_dir.to_string_lossy(),
                "grep",
                "-a",
                "-h",
                "-o",
                "--no-color",
                "--no-line-number",
                "--no-column",
                "-E",
                &pattern,
                NOTES_REF,
            ],
            b"",
        )
        .unwrap_or_default();
        let heads = heads.lines().filter_map(|head| serde_json::from_str::<Value>(&format!("{head}}}")).ok());
        let head = heads.max_by_key(|head| head["taken_at"].as_u64())?;
        self.on(head["commit"].as_str()?).into_iter().find(|snapshot| snapshot.session == session)
    }

    pub fn add(&self, snapshot: &Snapshot) -> Result<()> {
        let line = json_line(&serde_json::to_value(snapshot).map_err(Failure::no)?);
        git(&["notes", "--ref", NOTES_REF, "append", "--file", "-", &snapshot.commit], line.as_bytes()).map(drop)
    }
}
