//! The kinds of coding agent: a table of facts for each kind, and how to recognise its processes.

use std::fmt;
use std::path::PathBuf;

use serde::{Serialize, Serializer};

use crate::machine::Machine;
use crate::process::{self, Process};

/// A kind of coding agent. Two `Agent` values are equal if their [`AgentFacts::name`] is.
#[derive(Clone, Copy, Debug)]
pub struct Agent(pub &'static AgentFacts);

/// Code that is written for one agent. Each trait that a folder in `agents/` implements extends `AgentPart`.
pub trait AgentPart: Sync + fmt::Debug {
    fn agent(&self) -> Agent;
}

/// The plain facts about an agent.
#[derive(Debug)]
pub struct AgentFacts {
    /// The agent's name on the command line and in stored files. The name must never change.
    pub name: &'static str,
    pub title: &'static str,
    pub command: &'static str,
    /// Part of the path of the agent's script, which identifies the agent when an interpreter such as `node` runs it.
    pub package: &'static str,
    /// The folder that holds the agent's settings.
    pub home: fn(&Machine) -> PathBuf,
    /// The environment variable that moves the agent's home, and the home's name inside the folder that the variable
    /// names. The name is empty if the variable names the home itself.
    pub home_variable: Option<(&'static str, &'static str)>,
    /// A file that `ccmail setup` writes in each of the agent's homes. The command keeps a list of the files that it
    /// wrote, so this file's paths in that list show where the homes are.
    pub set_up_file: Option<&'static str>,
    /// The environment variable that holds the session's id in commands that the agent's shell tool runs.
    pub id_variable: &'static str,
    pub pid_variable: Option<&'static str>,
    /// An environment variable that shows that a command runs under the agent, even if no session id is set.
    pub marker_variable: Option<&'static str>,
    /// The other environment variables that the agent gives its children. A new session must not inherit them.
    pub inherited_variables: &'static [&'static str],
    /// Whether the agent runs some commands without setting `id_variable`, so that they may see an outer session's id.
    pub may_inherit_id: bool,
    /// Whether one process holds several sessions.
    pub shares_process: bool,
    /// Whether the agent keeps all its sessions in one database, and not in a file each.
    pub shares_file: bool,
    /// Whether each client of the agent keeps a file that says which session the client has open. When a hook runs, the
    /// file may not be up to date yet.
    pub has_registry: bool,
    /// Whether ccmail records which process has a session open when the client starts, and not only
    /// at the first prompt.
    pub owner_recorded_at_start: bool,
    /// Whether the folder in [`Machine::root`] is read as a folder of this agent's transcripts.
    pub reads_root: bool,
    /// Whether the transcript is append-only: no later record revises an earlier one.
    pub appends: bool,
    /// Whether the agent's transcript shows what the model was given, and when. Receipts need both.
    pub confirms: bool,
    /// Which output of a background command starts a turn in an idle session.
    pub woken_by: WokenBy,
    /// Text that each title record contains, in a transcript that has such records.
    pub title_needle: Option<&'static str>,
    /// The tools that put a question to the human.
    pub question_tools: &'static [&'static str],
    /// The tools that put a plan or a question to the human, but whose unfinished call does not prove that the session
    /// is waiting for an answer.
    pub proposal_tools: &'static [&'static str],
    /// The tools whose result can be a subagent's report.
    pub report_tools: &'static [&'static str],
    /// Extracts the subagent's report from a result of one of `report_tools`. Returns `None` for a result that only
    /// says that a subagent has started.
    pub report_in: fn(&str) -> Option<&str>,
    /// Whether the agent writes a subagent's records into the parent session's own transcript file.
    pub holds_subagents: bool,
    /// Whether each record names the git branch, and not only the first.
    pub records_each_branch: bool,
    /// The tools that a model calls in order to reach its mail. Calling them is no sign of other work.
    pub mail_tools: &'static [&'static str],
    /// The tools that run a subagent whose hooks and commands look as if they came from the parent session.
    pub subagent_tools: &'static [&'static str],
    /// The program under which the agent runs each sandboxed command.
    pub sandbox_helper: Option<&'static str>,
    /// The agent's setting that lets its sandbox write to a folder.
    pub sandbox_setting: Option<&'static str>,
}

/// What a background command has to do to wake its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WokenBy {
    Nothing,
    Exit,
    /// The command has to exit, or to print a line while it runs under the agent's monitoring tool. Printing under the
    /// shell tool wakes nothing, because that output goes to a file.
    ExitOrMonitor,
}

impl AgentFacts {
    /// The values that most agents have. Each agent fills in its own names and home.
    pub const USUAL: AgentFacts = AgentFacts {
        name: "",
        title: "",
        command: "",
        package: "",
        home: |machine| machine.home.clone(),
        home_variable: None,
        set_up_file: None,
        id_variable: "",
        pid_variable: None,
        marker_variable: None,
        inherited_variables: &[],
        may_inherit_id: false,
        shares_process: false,
        shares_file: false,
        has_registry: false,
        owner_recorded_at_start: false,
        reads_root: false,
        appends: true,
        confirms: true,
        woken_by: WokenBy::Exit,
        title_needle: None,
        question_tools: &[],
        proposal_tools: &[],
        report_tools: &[],
        report_in: |result| Some(result),
        holds_subagents: false,
        records_each_branch: false,
        mail_tools: &[],
        subagent_tools: &[],
        sandbox_helper: None,
        sandbox_setting: None,
    };
}

impl Agent {
    pub fn facts(self) -> &'static AgentFacts {
        self.0
    }

    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// The agent's name as it is written in prose, such as `Claude Code`.
    pub fn title(self) -> &'static str {
        self.0.title
    }

    /// The program that starts the agent.
    pub fn command(self) -> &'static str {
        self.0.command
    }

    /// Whether the agent's transcripts can serve as receipts.
    pub fn confirms(self) -> bool {
        self.0.confirms
    }

    /// The folder that holds the agent's settings.
    pub fn home(self, machine: &Machine) -> PathBuf {
        (self.0.home)(machine)
    }

    /// The environment variables from which a process would conclude that it runs inside this agent.
    pub fn variables(self) -> impl Iterator<Item = &'static str> {
        [Some(self.0.id_variable), self.0.pid_variable, self.0.marker_variable].into_iter().flatten()
    }

    /// Which of `agents` is running as `process`, going by the process's name or its script's path.
    pub fn of_process(agents: &[Agent], process: &Process) -> Option<Agent> {
        let first = |is_it: &dyn Fn(&AgentFacts) -> bool| agents.iter().copied().find(|agent| is_it(agent.0));
        let by_name =
            |name: &str| first(&|agent| name.trim_start_matches('.').trim_end_matches(".exe") == agent.command);
        if let Some(agent) = by_name(&process.name) {
            return Some(agent);
        }
        // Reading every process's command line would slow each send, so first rule processes out by name.
        let is_helper = first(&|agent| agent.sandbox_helper.is_some() && process.name.starts_with(agent.command));
        if !is_host(process) && is_helper.is_none() {
            return None;
        }
        let arguments = process::arguments(process.pid)?;
        let sandboxed = first(&|agent| names_helper(&arguments, agent));
        let script = arguments.iter().skip(1).find(|argument| !argument.starts_with('-'));
        let by_path =
            |path: &String| by_name(path.rsplit('/').next()?).or(first(&|agent| path.contains(agent.package)));
        sandboxed.or_else(|| arguments.first().into_iter().chain(script).find_map(by_path))
    }

    pub(crate) fn is_sandbox_helper(agents: &[Agent], process: &Process) -> bool {
        let arguments = process::arguments(process.pid).unwrap_or_default();
        agents.iter().any(|agent| names_helper(&arguments, agent.0))
    }

    /// Whether `process` could be any agent: it is a program such as `node`, and its arguments cannot be read.
    pub fn may_hide_in(process: &Process) -> bool {
        is_host(process) && process::arguments(process.pid).is_none()
    }
}

fn names_helper(arguments: &[String], agent: &AgentFacts) -> bool {
    arguments.iter().any(|word| word.rsplit('/').next() == agent.sandbox_helper)
}

/// Whether `process` is a program, such as `node`, that can run an agent under the program's own name.
fn is_host(process: &Process) -> bool {
    ["node", "bun", "deno", "MainThread", "bwrap"].iter().any(|host| process.name.starts_with(host))
}

impl PartialEq for Agent {
    fn eq(&self, other: &Agent) -> bool {
        self.0.name == other.0.name
    }
}

impl Eq for Agent {}

impl fmt::Display for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0.name)
    }
}

impl Serialize for Agent {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.name)
    }
}
