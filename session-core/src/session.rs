//! One session, as its transcripts and its clients show it.

use std::path::PathBuf;

use crate::agent::Agent;
use crate::client::{Client, Status};
use crate::event::{Detail, Event, Millis};
use crate::report::Report;
use crate::transcript::Source;

#[derive(Clone, Debug)]
pub struct Session {
    pub id: String,
    pub agent: Agent,
    /// The copies of the session's transcript, the current copy first. A session that was never prompted has none.
    pub copies: Vec<Source>,
    /// The clients that have the session open, or may have.
    pub clients: Vec<Client>,
    pub status: Status,
    /// The status reports that the session's client has given a hook, the latest first.
    pub reports: Vec<Report>,
    /// The latest of `reports` that no later activity in a transcript has outdated.
    pub report: Option<Report>,
    /// Whether the session has no known client, but its lease or a fresh transcript suggests that a client is running.
    pub may_run_unseen: bool,
    /// The current title. This field and all those below are empty until [`crate::Finder::describe`] fills them in.
    pub title: Option<String>,
    /// The session's other titles, the oldest first.
    pub former_titles: Vec<String>,
    pub opening: Option<String>,
    /// The team of agents in which the session is a teammate.
    pub team: Option<String>,
    pub cwd: Option<PathBuf>,
    /// Every working directory that the transcript names, the latest last.
    pub directories: Vec<PathBuf>,
    /// The last git branch that the transcript names. [`crate::Branches`] also asks git.
    pub recorded_branch: Option<String>,
    pub last_active: Option<Millis>,
    /// The time of the session's latest turn, not counting tool calls.
    pub last_said: Option<Millis>,
    /// Whether another copy of the transcript holds turns that the current copy lacks.
    pub diverged: bool,
    /// The session id under which the conversation continues, if the transcript ends by naming one.
    pub continues_in: Option<String>,
    /// The API error in which the session's last turn ended. `None` while the session is busy.
    pub error: Option<String>,
    pub unknown_shape: bool,
    /// How many of the transcript's lines and records were left out because they are damaged or of an unknown kind.
    pub skipped: u64,
}

impl Session {
    pub(crate) fn blank(agent: Agent, id: &str) -> Session {
        Session {
            id: id.to_owned(),
            agent,
            copies: Vec::new(),
            clients: Vec::new(),
            status: Status::Unknown,
            reports: Vec::new(),
            report: None,
            may_run_unseen: false,
            team: None,
            title: None,
            former_titles: Vec::new(),
            opening: None,
            cwd: None,
            directories: Vec::new(),
            recorded_branch: None,
            last_active: None,
            last_said: None,
            diverged: false,
            unknown_shape: false,
            skipped: 0,
            continues_in: None,
            error: None,
        }
    }

    pub fn transcript(&self) -> Option<&Source> {
        self.copies.first()
    }

    /// When the session's first transcript was created. A fork copies its parent's records, so only this time tells
    /// which of the two came first.
    pub fn created_at(&self) -> Option<Millis> {
        self.copies.iter().filter_map(|source| source.format.created_at(source)).min()
    }

    /// When `client` last stated its status, in its registry entry or to a hook. The transcript may lag behind.
    pub fn stated_at(&self, client: &Client) -> Option<Millis> {
        client.status_at.or(self.report.as_ref().map(|report| report.at))
    }

    /// As [`Session::continues_in`], but works without [`crate::Finder::describe`]. Reads only the transcript's end.
    pub fn successor(&self) -> Option<String> {
        let (transcript, mut next) = (self.transcript().filter(|source| source.is_seekable())?, None);
        let mut note = |event| match event {
            Event::ContinuedIn(id) => next = Some(id),
            Event::Reply(_) => next = None,
            _ => {}
        };
        transcript.read(&mut transcript.windows().next()?, Detail::Prose { marker: "\0" }, &mut note).ok()?;
        next
    }

    /// Sets `title` and `former_titles`. `titles` is oldest first, each with whether a human set it.
    pub fn set_titles(&mut self, titles: Vec<(String, bool)>) {
        self.title = best_title(&titles);
        self.former_titles.clear();
        for (title, _) in titles {
            if self.title.as_ref() != Some(&title) && !self.former_titles.contains(&title) {
                self.former_titles.push(title);
            }
        }
    }
}

/// The last title that a human set, or else the last title. `titles` is oldest first.
pub(crate) fn best_title(titles: &[(String, bool)]) -> Option<String> {
    titles.iter().rev().find(|(_, human)| *human).or(titles.last()).map(|(title, _)| title.clone())
}
