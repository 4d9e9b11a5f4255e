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
    /// Its transcripts, the current one first. A session that was never prompted has none.
    pub copies: Vec<Source>,
    /// The clients that have it open, or may have.
    pub clients: Vec<Client>,
    pub status: Status,
    /// What its client has told a hook, the latest first.
    pub reports: Vec<Report>,
    /// The latest of those reports that no transcript has outdated.
    pub report: Option<Report>,
    /// Whether it has no known client, and a lease or a fresh transcript suggests that one runs.
    pub may_run_unseen: bool,
    /// The fields from here on are empty until it has been described.
    pub title: Option<String>,
    /// Its other titles, the oldest first.
    pub former_titles: Vec<String>,
    pub opening: Option<String>,
    /// The team of agents in which it is a teammate.
    pub team: Option<String>,
    pub cwd: Option<PathBuf>,
    /// Every directory that its records name, the latest last.
    pub directories: Vec<PathBuf>,
    /// The git branch that its transcript names last. [`crate::Branches`] also asks git.
    pub recorded_branch: Option<String>,
    pub last_active: Option<Millis>,
    /// The time of its latest turn that is no tool call.
    pub last_said: Option<Millis>,
    /// Whether another copy holds turns that the current one lacks.
    pub diverged: bool,
    /// The id under which its conversation goes on, if its transcript ends by naming one.
    pub continues_in: Option<String>,
    /// The API error in which its last turn ended. A busy session has none.
    pub error: Option<String>,
    pub unknown_shape: bool,
    /// How many lines and records of its transcript were left out, and are not known to be noise.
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

    /// When its first transcript was made, which tells a fork from the session whose records it has copied.
    pub fn created_at(&self) -> Option<Millis> {
        self.copies.iter().filter_map(|source| source.format.created_at(source)).min()
    }

    /// When `client` last stated its status, in its own record or to a hook. Its transcript may be behind that.
    pub fn stated_at(&self, client: &Client) -> Option<Millis> {
        client.status_at.or(self.report.as_ref().map(|report| report.at))
    }

    /// As [`Session::continues_in`], for a session that has not been described. Only the transcript's end is read.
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

    /// `titles` is oldest first, each with whether a human set it.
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

/// The last title that a human set, or else the last one. `titles` is oldest first.
pub(crate) fn best_title(titles: &[(String, bool)]) -> Option<String> {
    titles.iter().rev().find(|(_, human)| *human).or(titles.last()).map(|(title, _)| title.clone())
}
