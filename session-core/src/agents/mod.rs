//! The agents. All that ccmail knows about one of them is in its module here.

pub mod claude;
pub mod codex;
mod copilot;
mod cursor;
mod gemini;
mod opencode;
mod pi;

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::event::Sink;
use crate::json::Object;
use crate::machine::is_absent;
use crate::process::{self, Process};
use crate::reader::Stamp;
use crate::roster::Wanted;
use crate::{Client, Cursor, Error, Machine, Session, Source};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Agent {
    Claude,
    Codex,
    Pi,
    Opencode,
    Gemini,
    Copilot,
    Cursor,
}

/// The plain facts about an agent.
pub(crate) struct Traits {
    pub name: &'static str,
    pub title: &'static str,
    pub command: &'static str,
    /// Part of the path of its script, when an interpreter runs it.
    pub package: &'static str,
    /// The variable that holds the session's id in its shell tool.
    pub id_variable: &'static str,
    pub pid_variable: Option<&'static str>,
    /// A variable that shows that the agent is an ancestor, even with no id.
    pub marker_variable: Option<&'static str>,
    /// Whether some of its commands run without the id being set afresh.
    pub may_inherit_id: bool,
    /// Whether one process holds several sessions.
    pub shares_process: bool,
    /// Whether a record, once written, is not revised by later ones.
    pub appends: bool,
    /// Whether its transcript shows what the model was given, and when.
    pub confirms: bool,
    /// Text that each title record contains, in a transcript that has such records.
    pub title_needle: Option<&'static str>,
    /// The setting that lets its sandbox write a folder.
    pub sandbox_setting: Option<&'static str>,
}

impl Traits {
    const USUAL: Traits = Traits {
        name: "",
        title: "",
        command: "",
        package: "",
        id_variable: "",
        pid_variable: None,
        marker_variable: None,
        may_inherit_id: false,
        shares_process: false,
        appends: true,
        confirms: true,
        title_needle: None,
        sandbox_setting: None,
    };
}

pub(crate) trait Driver: Sync {
    fn traits(&self) -> &'static Traits;

    fn home(&self, machine: &Machine) -> PathBuf;

    /// Adds its transcripts and running clients.
    fn discover(&self, machine: &Machine, wanted: Wanted<'_>, found: &mut Found);

    /// Parses one record of a transcript that is a file of JSON lines.
    fn parse(&self, _record: &Object<'_>, _sink: &mut Sink<'_>) {}

    fn read(&self, source: &Source, cursor: &mut Cursor, end: u64, sink: &mut Sink<'_>) -> io::Result<()> {
        source.records(cursor, end, &mut |record| self.parse(record, sink))
    }

    /// The session's directory, given those that its records name.
    fn directory(&self, _source: &Source, recorded: &[String]) -> Option<PathBuf> {
        recorded.last().map(PathBuf::from)
    }

    /// Adds what the agent keeps outside its transcripts.
    fn annotate(&self, _machine: &Machine, _sessions: &mut [&mut Session]) {}

    /// The titles that it keeps outside a transcript, oldest first, each with whether a human set it.
    fn side_titles(&self, _machine: &Machine, _source: &Source) -> Vec<(String, bool)> {
        Vec::new()
    }

    /// The arguments that resume a session, for one headless turn if there is a prompt.
    fn resume(&self, id: &str, prompt: Option<&str>) -> Vec<String>;
}

impl Agent {
    pub const ALL: [Agent; 7] =
        [Agent::Claude, Agent::Codex, Agent::Pi, Agent::Opencode, Agent::Gemini, Agent::Copilot, Agent::Cursor];

    pub(crate) fn driver(self) -> &'static dyn Driver {
        match self {
            Agent::Claude => &claude::Claude,
            Agent::Codex => &codex::Codex,
            Agent::Pi => &pi::Pi,
            Agent::Opencode => &opencode::Opencode,
            Agent::Gemini => &gemini::Gemini,
            Agent::Copilot => &copilot::Copilot,
            Agent::Cursor => &cursor::CursorAgent,
        }
    }

    pub(crate) fn traits(self) -> &'static Traits {
        self.driver().traits()
    }

    /// Its name in prose.
    pub fn title(self) -> &'static str {
        self.traits().title
    }

    /// The program that starts it.
    pub fn command(self) -> &'static str {
        self.traits().command
    }

    /// Whether its transcripts can serve as receipts.
    pub fn confirms(self) -> bool {
        self.traits().confirms
    }

    /// The setting that lets its sandbox write a folder.
    pub fn sandbox_setting(self) -> Option<&'static str> {
        self.traits().sandbox_setting
    }

    /// The folder that holds its settings.
    pub fn home(self, machine: &Machine) -> PathBuf {
        self.driver().home(machine)
    }

    /// The arguments that resume a session, for one headless turn if there is a prompt.
    pub fn resume_arguments(self, id: &str, prompt: Option<&str>) -> Vec<String> {
        self.driver().resume(id, prompt)
    }

    /// The variables by which a process would take itself to be inside this agent.
    pub fn variables(self) -> impl Iterator<Item = &'static str> {
        let traits = self.traits();
        [Some(traits.id_variable), traits.pid_variable, traits.marker_variable].into_iter().flatten()
    }

    /// The agent that `process` runs, going by its name or its script.
    pub fn of_process(process: &Process) -> Option<Agent> {
        let by_name = |name: &str| {
            Agent::ALL
                .into_iter()
                .find(|agent| name.trim_start_matches('.').trim_end_matches(".exe") == agent.command())
        };
        by_name(&process.name).or_else(|| {
            // Only these can hide an agent behind another name, and reading every command line would slow each send.
            let hosts = ["node", "bun", "deno", "MainThread", "bwrap", "codex"];
            let arguments =
                hosts.iter().any(|host| process.name.starts_with(host)).then(|| process::arguments(process.pid))??;
            if codex::is_sandbox(&arguments) {
                return Some(Agent::Codex);
            }
            let script = arguments.iter().skip(1).find(|argument| !argument.starts_with('-'));
            arguments.first().into_iter().chain(script).find_map(|path| {
                by_name(path.rsplit('/').next()?)
                    .or(Agent::ALL.into_iter().find(|agent| path.contains(agent.traits().package)))
            })
        })
    }
}

impl fmt::Display for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.traits().name)
    }
}

impl FromStr for Agent {
    type Err = String;
    fn from_str(name: &str) -> Result<Agent, String> {
        let names = || Agent::ALL.map(|agent| agent.traits().name).join(", ");
        Agent::ALL
            .into_iter()
            .find(|agent| agent.traits().name.eq_ignore_ascii_case(name))
            .ok_or_else(|| format!("the agents are {}", names()))
    }
}

/// What discovery has found so far.
#[derive(Default)]
pub(crate) struct Found {
    /// Each transcript, and whether a client that had it open would have been noticed.
    pub sources: Vec<(Source, bool)>,
    pub clients: Vec<Client>,
    pub skipped: Vec<Error>,
}

impl Found {
    pub fn skip(&mut self, path: &Path, source: io::Error) {
        if !is_absent(&source) {
            self.skipped.push(Error { path: path.to_owned(), source });
        }
    }

    /// The names and paths in a folder. One that does not exist is empty.
    pub fn list(&mut self, folder: &Path) -> Vec<(String, PathBuf)> {
        let listing = std::fs::read_dir(folder).map_err(|error| self.skip(folder, error));
        listing
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
            .collect()
    }

    pub fn add(&mut self, agent: Agent, id: &str, path: PathBuf, watched: bool) {
        match path.metadata() {
            Ok(meta) if meta.is_file() => {
                self.sources.push((
                    Source { agent, id: id.to_owned(), path, stamp: Stamp::of(&meta), subagent: false },
                    watched,
                ));
            }
            Ok(_) => self.skip(&path, io::Error::other("not a regular file")),
            Err(error) => self.skip(&path, error),
        }
    }
}

/// A transcript's file name without its endings.
fn stem(name: &str) -> Option<&str> {
    name.strip_suffix(".jsonl").or(name.strip_suffix(".jsonl.zst"))
}

fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(str::to_owned).to_vec()
}

/// Whether a block of user-role text is wrapped in a tag of the harness's own, as `<environment_context>` is.
fn is_tagged(text: &str) -> bool {
    let tag = text.trim_start().strip_prefix('<').and_then(|rest| rest.split(['>', ' ']).next()).unwrap_or("");
    tag.contains(['_', '-']) && text.trim_end().ends_with(&format!("</{tag}>"))
}
