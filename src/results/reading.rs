//! The `--json` lines about sessions' transcripts.

use engine::care::notes::Snapshot;
use engine::wording::rfc3339;
use mailbox_core::internal::{Endpoint, Host};
use schemars::JsonSchema;
use serde::Serialize;
use session_core::{Branches, Role, Session, Status, Turn, Usage};

/// A session on this machine.
#[derive(Serialize, JsonSchema)]
pub struct SessionLine {
    pub id: String,
    pub agent: String,
    pub title: Option<String>,
    /// The team of a teammate.
    pub team: Option<String>,
    pub cwd: Option<String>,
    pub branch: Option<String>,
    pub status: Status,
    /// The API error in which the last turn ended.
    pub error: Option<String>,
    pub last_active: Option<String>,
    /// How many transcripts have this id.
    pub copies: usize,
    /// Every title that the session has had.
    pub names: Vec<String>,
    pub transcript: Option<String>,
    /// The id under which the conversation goes on.
    pub continues_in: Option<String>,
    /// Whether the copies hold different turns.
    pub diverged: bool,
    pub host: (),
}

/// A session in the list.
#[derive(Serialize, JsonSchema)]
pub struct ListedSession {
    #[serde(flatten)]
    pub session: SessionLine,
    /// `active` for five minutes after the last turn, `recent` for a day, and then `stale`.
    pub mark: &'static str,
    pub cwd_gone: bool,
    /// The `@names` that the session holds.
    pub addresses: Vec<String>,
}

/// A session on another host.
#[derive(Serialize, JsonSchema)]
pub struct ListedFarSession {
    pub id: Endpoint,
    pub agent: Option<String>,
    pub title: Option<String>,
    pub cwd: (),
    pub branch: (),
    pub status: Status,
    pub last_active: Option<String>,
    /// The session's title, if it has one.
    pub names: Vec<String>,
    pub host: Option<Host>,
    /// As for a session on this machine.
    pub mark: &'static str,
    /// The `@names` that the session holds.
    pub addresses: Vec<String>,
}

/// What a session is doing.
#[derive(Serialize, JsonSchema)]
pub struct DoingLine {
    #[serde(flatten)]
    pub session: SessionLine,
    pub last_words: Option<String>,
    /// The tool call that is running.
    pub tool: Option<String>,
    /// The question or the call that waits for the session's human.
    pub blocked_on: Option<String>,
    /// The `@names` that the session holds.
    pub addresses: Vec<String>,
    /// What the session was last asked.
    pub prompt: Option<String>,
    /// What each running subagent was started for.
    pub subagents: Vec<String>,
    /// Whether the session is the caller.
    pub you: bool,
}

/// A turn.
#[derive(Serialize, JsonSchema)]
pub struct TurnLine {
    pub session: String,
    pub role: Role,
    pub text: String,
    pub time: Option<String>,
    /// True on a branch that was rewound.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub abandoned: bool,
    /// The recipients of mail that the session sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// True for a turn that only stands beside a match.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub context: bool,
}

/// A turn of the one session that is being read.
#[derive(Serialize, JsonSchema)]
pub struct ReadTurn {
    #[serde(flatten)]
    pub turn: TurnLine,
    /// The session's host, or null for this machine.
    pub host: Option<Host>,
}

/// A subagent.
#[derive(Serialize, JsonSchema)]
pub struct SubagentLine {
    pub id: String,
    pub description: String,
    /// Null on another host.
    pub transcript: Option<String>,
    /// The session's host, or null for this machine.
    pub host: Option<Host>,
}

/// A session that has to do with a commit or a pull request.
#[derive(Serialize, JsonSchema)]
pub struct RelatedSession {
    #[serde(flatten)]
    pub session: SessionLine,
    /// `made`, `linked` or `mentioned`.
    pub relation: &'static str,
    pub evidence: String,
}

/// A session that has edited a file.
#[derive(Serialize, JsonSchema)]
pub struct EditorLine {
    #[serde(flatten)]
    pub session: SessionLine,
    /// The `@names` that the session holds.
    pub addresses: Vec<String>,
    pub edits: usize,
    pub last_edit: Option<String>,
    /// The copy of the file that the session edited last.
    pub path: String,
}

/// A file that two running sessions have edited.
#[derive(Serialize, JsonSchema)]
pub struct OverlapLine {
    /// From the top of the worktree, or absolute outside a repository.
    pub path: String,
    /// The repository's git directory.
    pub repository: Option<String>,
    /// The editors' ids, the latest first.
    pub sessions: Vec<String>,
    pub same_checkout: bool,
    pub editors: Vec<EditorLine>,
}

/// A checkpoint.
#[derive(Serialize, JsonSchema)]
pub struct CheckpointLine {
    /// The session.
    pub id: String,
    pub agent: String,
    pub title: Option<String>,
    pub commit: String,
    pub taken_at: String,
    pub turns: usize,
    pub first_new_turn: usize,
    /// The commit of the checkpoint that this one continues.
    pub base: Option<String>,
    /// The tokens that were used since `base`.
    pub usage: Option<Usage>,
}

/// The checkpoint of the current commit.
#[derive(Serialize, JsonSchema)]
pub struct TakenCheckpoint {
    #[serde(flatten)]
    pub checkpoint: CheckpointLine,
    /// Whether this command wrote the checkpoint.
    pub changed: bool,
}

/// A checkpoint of the commit, with its turns.
#[derive(Serialize, JsonSchema)]
pub struct FoundCheckpoint {
    #[serde(flatten)]
    pub checkpoint: CheckpointLine,
    /// Always `checkpoint`.
    pub relation: &'static str,
    pub conversation: Vec<TurnLine>,
}

impl SessionLine {
    pub fn of(session: &Session, branches: &Branches) -> SessionLine {
        SessionLine {
            id: session.id.clone(),
            agent: session.agent.to_string(),
            title: session.title.clone(),
            team: session.team.clone(),
            cwd: session.cwd.as_ref().map(|cwd| cwd.to_string_lossy().into_owned()),
            branch: branches.of(session),
            status: session.status,
            error: session.error.clone(),
            last_active: session.last_active.map(rfc3339),
            copies: session.copies.len(),
            names: session.former_titles.iter().chain(&session.title).cloned().collect(),
            transcript: session.transcript().map(|source| source.path.to_string_lossy().into_owned()),
            continues_in: session.continues_in.clone(),
            diverged: session.diverged,
            host: (),
        }
    }
}

impl TurnLine {
    pub fn of(session: &str, turn: &Turn) -> TurnLine {
        TurnLine {
            session: session.to_owned(),
            role: turn.role,
            text: turn.text.clone(),
            time: turn.time.map(rfc3339),
            abandoned: turn.abandoned,
            to: turn.recipients.as_ref().map(|recipients| recipients.to.clone()),
            context: false,
        }
    }
}

impl CheckpointLine {
    pub fn of(snapshot: &Snapshot) -> CheckpointLine {
        CheckpointLine {
            id: snapshot.session.clone(),
            agent: snapshot.agent.clone(),
            title: snapshot.title.clone(),
            commit: snapshot.commit.clone(),
            taken_at: rfc3339(snapshot.taken_at),
            turns: snapshot.turns.len(),
            first_new_turn: snapshot.base_turns + 1,
            base: snapshot.base.clone(),
            usage: snapshot.usage,
        }
    }
}
