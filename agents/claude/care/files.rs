//! The paths and records of Claude Code's files, for commands such as `adopt` and `recover`. This module writes
//! nothing.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use session_core::json::Object;
use session_core::{Client, Machine, Source, read_small};

use crate::claude::homes::slug;

/// The account home that holds a transcript.
pub fn home_of(source: &Source) -> Option<&Path> {
    source.path.ancestors().nth(3)
}

/// Where a client that starts in `directory` looks for sessions.
pub fn project_folder(home: &Path, directory: &Path) -> PathBuf {
    home.join("projects").join(slug(directory))
}

pub fn is_subagent_worktree(directory: &Path) -> bool {
    directory.to_string_lossy().contains("/.claude/worktrees/agent-")
}

/// The transcript line that `/rename` writes to set a title.
pub fn title_record(session: &str, title: &str) -> String {
    format!("{}\n", json!({"type": "custom-title", "customTitle": title, "sessionId": session}))
}

/// `line` with its record's top-level `cwd` replaced, and every other byte as it was.
pub fn with_cwd<'a>(line: &'a [u8], cwd: &str) -> Cow<'a, [u8]> {
    // Replace each invalid UTF-8 byte with `?`. The offsets stay the same, and a record with one bad byte still gets
    // its new `cwd`.
    let text: String = line.utf8_chunks().flat_map(|chunk| [chunk.valid(), &"???"[..chunk.invalid().len()]]).collect();
    let Ok(record) = serde_json::from_str::<Object>(&text) else { return line.into() };
    let old = record.get("cwd");
    if !old.is_string() {
        return line.into();
    }
    let start = old.0.as_ptr().addr() - text.as_ptr().addr();
    [&line[..start], Value::from(cwd).to_string().as_bytes(), &line[start + old.0.len()..]].concat().into()
}

/// The command lines of the MCP servers that are configured for a client.
pub fn mcp_commands(machine: &Machine, client: &Client) -> Vec<Vec<String>> {
    let read = |path: PathBuf| {
        read_small(&path).ok().and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok()).unwrap_or_default()
    };
    let cwd = client.cwd.clone().unwrap_or_default();
    let own = client.home.iter().map(|home| home.join(".claude.json"));
    let files: Vec<Value> = own.chain([machine.home.join(".claude.json"), cwd.join(".mcp.json")]).map(read).collect();
    let scopes = files.iter().flat_map(|file| [file, &file["projects"][cwd.to_string_lossy().as_ref()]]);
    let servers = scopes.filter_map(|scope| scope["mcpServers"].as_object()).flat_map(|servers| servers.values());
    let words = |server: &Value| {
        let all = std::iter::once(&server["command"]).chain(server["args"].as_array().into_iter().flatten());
        all.map(|word| word.as_str().map(str::to_owned)).collect::<Option<Vec<String>>>()
    };
    servers.filter_map(words).collect()
}
