//! Claude Code: its account homes, and where their transcripts are.

mod care;
mod policy;
mod registry;
mod transcript;

use std::path::{Path, PathBuf};

pub use care::{
    INHERITED_VARIABLES, home_of, is_subagent_worktree, mcp_commands, project_folder, title_record, with_cwd,
};
pub use policy::{Inbound, Policy, is_one_shot, saves_transcript, starts_monitors};
pub use registry::{entry, entry_path, registries};

use super::{Agent, Driver, Found, Traits, stem, words};
use crate::event::Sink;
use crate::json::Object;
use crate::machine::{path_variable, read_small};
use crate::roster::Wanted;
use crate::{Client, Machine, Source};

/// After how long a client deletes a transcript, unless `cleanupPeriodDays` says otherwise.
pub const DEFAULT_CLEANUP_DAYS: u64 = 30;

pub(crate) struct Claude;

impl Driver for Claude {
    fn traits(&self) -> &'static Traits {
        &Traits {
            name: "claude",
            title: "Claude Code",
            command: "claude",
            package: "@anthropic-ai/claude-code",
            id_variable: "CLAUDE_CODE_SESSION_ID",
            pid_variable: Some("CLAUDE_PID"),
            marker_variable: Some("CLAUDECODE"),
            title_needle: Some("-title\""),
            sandbox_setting: Some("sandbox.filesystem.allowWrite in Claude Code's settings.json"),
            ..Traits::USUAL
        }
    }

    fn home(&self, machine: &Machine) -> PathBuf {
        machine.folder("CLAUDE_CONFIG_DIR", ".claude")
    }

    fn discover(&self, machine: &Machine, wanted: Wanted<'_>, found: &mut Found) {
        let readable = registry::discover(machine, wanted, found);
        let roots = machine
            .root
            .clone()
            .map_or_else(|| homes(machine).iter().map(|home| home.join("projects")).collect(), |root| vec![root]);
        for root in roots {
            let watched = root.parent().is_some_and(|home| readable.iter().any(|readable| readable == home));
            for (_, folder) in found.list(&root) {
                if wanted.exact {
                    for ending in ["jsonl", "jsonl.zst"] {
                        found.add(
                            Agent::Claude,
                            wanted.prefix,
                            folder.join(format!("{}.{ending}", wanted.prefix)),
                            watched,
                        );
                    }
                    continue;
                }
                for (name, path) in found.list(&folder) {
                    // Older clients keep subagents' files beside the sessions'.
                    if let Some(id) = stem(&name).filter(|id| wanted.accepts(id) && !id.starts_with("agent-")) {
                        found.add(Agent::Claude, id, path, watched);
                    }
                }
            }
        }
    }

    fn parse(&self, record: &Object<'_>, sink: &mut Sink<'_>) {
        transcript::parse(record, sink);
    }

    /// Records follow the shell into subfolders. The session's own directory is the one that names its folder.
    fn directory(&self, source: &Source, recorded: &[String]) -> Option<PathBuf> {
        let folder = source.path.parent()?.file_name()?.to_str()?;
        let own =
            (recorded.len() > 1).then(|| recorded.iter().rev().find(|cwd| slug(Path::new(cwd)) == folder)).flatten();
        own.or(recorded.last()).map(PathBuf::from)
    }

    fn side_titles(&self, _machine: &Machine, source: &Source) -> Vec<(String, bool)> {
        let bytes = read_small(&source.path.with_file_name(&source.id).join("custom-title.json")).unwrap_or_default();
        let title = serde_json::from_slice::<Object>(&bytes).map(|file| file.string("customTitle"));
        title.into_iter().filter(|title| !title.is_empty()).map(|title| (title, true)).collect()
    }

    fn resume(&self, id: &str, prompt: Option<&str>) -> Vec<String> {
        prompt.map_or_else(|| words(["--resume", id]), |prompt| words(["--resume", id, "--print", "--", prompt]))
    }
}

/// Every account's home: the configured one, the default, and the default's siblings that hold transcripts.
pub fn homes(machine: &Machine) -> &[PathBuf] {
    machine.claude_homes.get_or_init(|| {
        let listing = std::fs::read_dir(&machine.home).into_iter().flatten().flatten();
        let named = listing.filter(|entry| {
            entry.file_name().to_str().is_some_and(|name| name.starts_with(".claude") && name != ".claude")
        });
        let mut siblings: Vec<PathBuf> =
            named.map(|entry| entry.path()).filter(|home| home.join("projects").is_dir()).collect();
        siblings.sort();
        let mut homes = Vec::new();
        for home in path_variable("CLAUDE_CONFIG_DIR").into_iter().chain([machine.home.join(".claude")]).chain(siblings)
        {
            if !homes.contains(&home) {
                homes.push(home);
            }
        }
        homes
    })
}

/// The name of the folder that holds a directory's transcripts.
pub fn slug(directory: &Path) -> String {
    let path = directory.to_string_lossy();
    let plain = |unit: u16| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric).map_or('-', char::from);
    let slug: String = path.encode_utf16().map(plain).collect();
    if slug.len() <= 200 {
        return slug;
    }
    let mut hash =
        path.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into())).unsigned_abs();
    let mut digits = Vec::new();
    while hash > 0 || digits.is_empty() {
        digits.extend(char::from_digit(hash % 36, 36));
        hash /= 36;
    }
    format!("{}-{}", &slug[..200], digits.iter().rev().collect::<String>())
}

/// A running client's transcript, if it is where the client's directory says.
pub(crate) fn transcript_of(client: &Client) -> Option<Source> {
    let path = client.home.as_ref()?.join(format!("projects/{}/{}.jsonl", slug(client.cwd.as_ref()?), client.session));
    let mut found = Found::default();
    found.add(Agent::Claude, &client.session, path, true);
    found.sources.pop().map(|(source, _)| source)
}

/// The transcripts of a session's subagents, each with the description that it was started with.
pub fn subagents(session: &Source) -> Vec<(Source, String)> {
    let mut found = Found::default();
    for (name, path) in found.list(&session.path.with_file_name(&session.id).join("subagents")) {
        if let Some(id) = stem(&name) {
            found.add(Agent::Claude, id.trim_start_matches("agent-"), path, false);
        }
    }
    found.sources.sort_by_key(|(source, _)| source.stamp.modified_ns);
    let described = |(source, _): (Source, bool)| {
        let meta = read_small(&source.path.with_extension("meta.json")).unwrap_or_default();
        let description =
            serde_json::from_slice::<Object>(&meta).map(|meta| meta.string("description")).unwrap_or_default();
        (Source { subagent: true, ..source }, description)
    };
    found.sources.into_iter().map(described).collect()
}
