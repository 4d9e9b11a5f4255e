//! An agent: a handle on the plain facts about one kind of coding agent.

use std::fmt;
use std::path::PathBuf;

use serde::{Serialize, Serializer};

use crate::machine::Machine;
use crate::process::{self, Process};

/// A kind of coding agent. Two are the same if their stored names are.
#[derive(Clone, Copy, Debug)]
pub struct Agent(pub &'static AgentFacts);

/// Something that is written for one agent. Each trait that an agent's folder implements builds on this one.
pub trait AgentPart: Sync + fmt::Debug {
    fn agent(&self) -> Agent;
}

/// The plain facts about an agent.
#[derive(Debug)]
pub struct AgentFacts {
    /// Its name on the command line and in stored files. It never changes.
    pub name: &'static str,
    pub title: &'static str,
    pub command: &'static str,
    /// Part of the path of its script, when an interpreter runs it.
    pub package: &'static str,
    /// The folder that holds its settings.
    pub home: fn(&Machine) -> PathBuf,
    /// The variable that moves that folder, and the name of the folder below the one that it names, if any.
    pub home_variable: Option<(&'static str, &'static str)>,
    /// A file that set-up writes in each home, by which its record shows the homes.
    pub set_up_file: Option<&'static str>,
    /// The variable that holds the session's id in its shell tool.
    pub id_variable: &'static str,
    pub pid_variable: Option<&'static str>,
    /// A variable that shows that the agent is an ancestor, even with no id.
    pub marker_variable: Option<&'static str>,
    /// What else it gives its children, which a new session must not inherit.
    pub inherited_variables: &'static [&'static str],
    /// Whether some of its commands run without the id being set afresh.
    pub may_inherit_id: bool,
    /// Whether one process holds several sessions.
    pub shares_process: bool,
    /// Whether all its sessions are in one database, and not in a file each.
    pub shares_file: bool,
    /// Whether each of its clients keeps a file that says which session it has open. That file can lag behind a hook.
    pub has_registry: bool,
    /// Whether ccmail records a session's owner when its client starts, and not only at the first prompt.
    pub owner_recorded_at_start: bool,
    /// Whether [`Machine::root`] names a folder of its transcripts.
    pub reads_root: bool,
    /// Whether a record, once written, is not revised by later ones.
    pub appends: bool,
    /// Whether its transcript shows what the model was given, and when.
    pub confirms: bool,
    /// Which output of a background command starts a turn in an idle session.
    pub woken_by: WokenBy,
    /// Text that each title record contains, in a transcript that has such records.
    pub title_needle: Option<&'static str>,
    /// The tools that put a question to the human.
    pub question_tools: &'static [&'static str],
    /// The tools that put a plan or a question to the human, and whose open call does not show that the session waits.
    pub proposal_tools: &'static [&'static str],
    /// The tools whose result can be a subagent's report.
    pub report_tools: &'static [&'static str],
    /// The report in such a result. One that only says that a subagent has started has none.
    pub report_in: fn(&str) -> Option<&str>,
    /// Whether its subagents' records are in their session's own file.
    pub holds_subagents: bool,
    /// Whether each record names the git branch, and not only the first.
    pub records_each_branch: bool,
    /// The tools that a model calls on its way to its mail, which are no sign of other work.
    pub mail_tools: &'static [&'static str],
    /// The tools that run a subagent whose hooks and commands pass for the session's own.
    pub subagent_tools: &'static [&'static str],
    /// The program that it runs each sandboxed command under.
    pub sandbox_helper: Option<&'static str>,
    /// The setting that lets its sandbox write a folder.
    pub sandbox_setting: Option<&'static str>,
}

/// What a background command has to do to wake its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WokenBy {
    Nothing,
    Exit,
    /// It has to exit, or to print a line under the agent's monitoring tool. The shell tool's output goes to a file.
    ExitOrMonitor,
}

impl AgentFacts {
    /// The values that most agents have. The names and the home are to be filled in.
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

    /// Its name in prose.
    pub fn title(self) -> &'static str {
        self.0.title
    }

    /// The program that starts it.
    pub fn command(self) -> &'static str {
        self.0.command
    }

    /// Whether its transcripts can serve as receipts.
    pub fn confirms(self) -> bool {
        self.0.confirms
    }

    /// The folder that holds its settings.
    pub fn home(self, machine: &Machine) -> PathBuf {
        (self.0.home)(machine)
    }

    /// The variables by which a process would take itself to be inside this agent.
    pub fn variables(self) -> impl Iterator<Item = &'static str> {
        [Some(self.0.id_variable), self.0.pid_variable, self.0.marker_variable].into_iter().flatten()
    }

    /// The one of `agents` that `process` runs, going by its name or its script.
    pub fn of_process(agents: &[Agent], process: &Process) -> Option<Agent> {
        let first = |is_it: &dyn Fn(&AgentFacts) -> bool| agents.iter().copied().find(|agent| is_it(agent.0));
        let by_name =
            |name: &str| first(&|agent| name.trim_start_matches('.').trim_end_matches(".exe") == agent.command);
        if let Some(agent) = by_name(&process.name) {
            return Some(agent);
        }
        // Reading every command line would slow each send.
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

    /// Whether `process` may run any agent, because only its arguments would tell and they cannot be read.
    pub fn may_hide_in(process: &Process) -> bool {
        is_host(process) && process::arguments(process.pid).is_none()
    }
}

fn names_helper(arguments: &[String], agent: &AgentFacts) -> bool {
    arguments.iter().any(|word| word.rsplit('/').next() == agent.sandbox_helper)
}

/// Whether it is one of the programs that can hide an agent behind another name.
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
