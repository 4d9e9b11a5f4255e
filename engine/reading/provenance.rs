//! Finds the session that made a commit or a pull request, and tells it from sessions that only mention the same thing.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::path::PathBuf;

use mailbox_core::text::one_line;
use regex::bytes::Regex;
use session_core::{Detail, Event, Millis, Session, Source, hash, parallel};

use crate::context::Context;
use crate::observer::Warning;
use crate::reading::search::excerpt;
use crate::reading::unshown::{MASK, UnshownMail};

/// The commit or pull request that is sought, as transcripts would show it.
pub trait Artifact: Sync {
    /// Strings to search the session's raw transcripts for. A transcript that has none of them need not be parsed.
    fn needles(&self, session: &Session) -> Vec<String>;

    fn mention(&self) -> &Regex;

    /// Whether a match of [`Artifact::mention`] refers to this artifact, and not to a similar one.
    fn is_meant_by(&self, _mention: &str, _session: &Session) -> bool {
        true
    }

    /// Whether this artifact is the pull request to which a client has linked `session`.
    fn is_linked_by(&self, _number: u64, _address: &str, _session: &Session) -> bool {
        false
    }

    /// Whether a tool call could make the artifact, and so is worth keeping until its result comes.
    fn may_make(&self, tool: &str, input: &str) -> bool;

    fn claims(&self, call: &FinishedCall<'_>) -> Vec<Claim>;
}

pub struct FinishedCall<'a> {
    pub session: &'a Session,
    pub tool: &'a str,
    pub input: &'a str,
    pub output: &'a str,
    pub directory: Option<PathBuf>,
    pub started_at: Option<Millis>,
    pub ended_at: Option<Millis>,
}

/// The evidence that a tool call made the commit or pull request that is sought.
pub struct Claim {
    /// Which version the call made: 0 for the artifact itself, and higher for a version that it was rewritten from.
    pub version: usize,
    pub proof: Proof,
    /// The evidence, in words for the user.
    pub sign: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Proof {
    /// The tool's output says that the call made the commit or pull request that is sought.
    Printed,
    /// The output does not say what the call made, but all that is known, such as a commit's time and worktree, fits
    /// the call. This counts only if no other session's call fits equally well.
    Inferred,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relation {
    Made,
    /// The agent recorded a link to the pull request that is sought, but the transcript does not show it being opened.
    Linked,
    Mentioned,
}

pub struct Related<'a> {
    pub session: &'a Session,
    pub relation: Relation,
    pub evidence: String,
}

/// The evidence that a tool call made what is sought, together with that call.
struct Case {
    claim: Claim,
    /// A hash of the call that is the same in every copy of the call's record, such as a fork's copy.
    call: u64,
    command: String,
}

/// The evidence in one session's transcripts about the commit or pull request that is sought.
#[derive(Default)]
struct Findings {
    cases: Vec<Case>,
    link: Option<String>,
    mention: Option<String>,
}

struct OpenCall {
    tool: String,
    input: String,
    directory: Option<PathBuf>,
    time: Option<Millis>,
}

struct Examination<'a> {
    artifact: &'a dyn Artifact,
    session: &'a Session,
    unshown: &'a UnshownMail<'a>,
    findings: Findings,
    cwd: Option<PathBuf>,
    calls: HashMap<String, OpenCall>,
}

impl Examination<'_> {
    fn read(&mut self, source: &Source, needles: &[String]) -> session_core::Result<()> {
        if source.may_contain(needles)? {
            self.cwd.clone_from(&self.session.cwd);
            self.calls.clear();
            source.read(&mut Default::default(), Detail::Full, &mut |event| self.add(event))?;
        }
        Ok(())
    }

    fn add(&mut self, event: Event) {
        match event {
            Event::Cwd(cwd) => self.cwd = Some(cwd.into()),
            Event::Call { id, name, input, directory, time, .. } => {
                if self.mentions(&input) && !self.unshown.may_be_in_command(&input, time) {
                    self.note_mention("ran", &input);
                }
                if self.artifact.may_make(&name, &input) {
                    let directory = self.cwd.as_ref().map(|cwd| cwd.join(directory.unwrap_or_default()));
                    self.calls.insert(id, OpenCall { tool: name, input, directory, time });
                }
            }
            Event::Output { call, text, time } => {
                self.note_mention("saw", &text);
                if let Some(open) = self.calls.remove(&call) {
                    self.finish(&call, open, &text, time);
                }
            }
            Event::Said { role, text, .. } => self.note_mention(role, &text),
            Event::LocalCommand { text, .. } => self.note_mention("human", &text),
            Event::PullRequest { number, url } if self.artifact.is_linked_by(number, &url, self.session) => {
                self.findings.link = Some(format!("its client linked it to {}", one_line(&url, 160)));
            }
            _ => {}
        }
    }

    /// Whether `text` mentions the artifact, and no earlier mention was found in the session.
    fn mentions(&self, text: &str) -> bool {
        let is_meant = |found: &[u8]| self.artifact.is_meant_by(&String::from_utf8_lossy(found), self.session);
        self.findings.mention.is_none()
            && self.artifact.mention().find_iter(text.as_bytes()).any(|found| is_meant(found.as_bytes()))
    }

    fn note_mention(&mut self, speaker: impl Display, text: &str) {
        if self.mentions(text) {
            self.findings.mention = Some(format!("{speaker}: {}", excerpt(text, self.artifact.mention(), 160)));
        }
    }

    fn finish(&mut self, id: &str, open: OpenCall, output: &str, ended_at: Option<Millis>) {
        let OpenCall { tool, input, directory, time: started_at } = open;
        let (session, input) = (self.session, input.as_str());
        let call = FinishedCall { session, tool: &tool, input, output, directory, started_at, ended_at };
        for claim in self.artifact.claims(&call) {
            let command = if self.unshown.may_be_in_command(input, started_at) { MASK } else { input };
            let (call, command) = (hash(format!("{id} {started_at:?} {input}")), one_line(command, 100));
            self.findings.cases.push(Case { claim, call, command });
        }
    }
}

/// The sessions related to `artifact`: first those that made it, then those linked to it, then those that mention it.
pub fn find_related<'a>(context: &Context, sessions: &'a [Session], artifact: &dyn Artifact) -> Vec<Related<'a>> {
    let unshown = UnshownMail::of_caller(context);
    let examine = |session: &Session| {
        let (findings, calls, needles) = (Findings::default(), HashMap::new(), artifact.needles(session));
        let mut examination = Examination { artifact, session, unshown: &unshown, findings, cwd: None, calls };
        let subagents = session.copies.iter().flat_map(|source| subagents_of(source, &needles));
        for source in session.copies.iter().cloned().chain(subagents) {
            if let Err(error) = examination.read(&source, &needles) {
                context.warn(Warning::Problem(format!("skipped {error}")));
            }
        }
        examination.findings
    };
    let mut all: Vec<(&Session, Findings)> = sessions.iter().zip(parallel::map(sessions, examine)).collect();
    drop_copied_cases(&mut all);

    // For each version of the artifact, the best proof that any session has, and the sessions that have that proof.
    let mut best: HashMap<usize, (Proof, HashSet<&str>)> = HashMap::new();
    for (session, findings) in &all {
        for Case { claim, .. } in &findings.cases {
            let known = best.entry(claim.version).or_insert((claim.proof, HashSet::new()));
            if claim.proof < known.0 {
                *known = (claim.proof, HashSet::new());
            }
            if claim.proof == known.0 {
                known.1.insert(&session.id);
            }
        }
    }
    let is_proved = |Case { claim, .. }: &&Case| {
        let is_alone = |(proof, sessions): &(Proof, HashSet<&str>)| *proof == claim.proof && sessions.len() == 1;
        claim.proof == Proof::Printed || best.get(&claim.version).is_some_and(is_alone)
    };
    let related = |&(session, ref findings): &(&'a Session, Findings)| {
        let made = findings.cases.iter().find(is_proved);
        let made = made.map(|case| format!("ran: {} -> {}", case.command, one_line(&case.claim.sign, 200)));
        let doubt = findings.cases.first().map(|case| format!("ran: {}, but another session fits too", case.command));
        let ranked = [
            (Relation::Made, made),
            (Relation::Linked, findings.link.clone()),
            (Relation::Mentioned, doubt.or(findings.mention.clone())),
        ];
        ranked.into_iter().find_map(|(relation, evidence)| Some(Related { session, relation, evidence: evidence? }))
    };
    let mut found: Vec<Related<'a>> = all.iter().filter_map(related).collect();
    found.sort_by_key(|related| related.relation);
    found
}

/// The transcripts of a session's subagents. Finding subagents inside the session's own file means parsing the whole
/// file, so that is done only if the file has one of `needles`.
fn subagents_of(session: &Source, needles: &[String]) -> Vec<Source> {
    let format = session.format;
    let mut subagents = format.subagents(session);
    if subagents.is_empty() && session.agent.facts().holds_subagents && session.may_contain(needles).unwrap_or(false) {
        subagents = format.inline_subagents(session);
    }
    subagents.into_iter().map(|(source, _)| source).collect()
}

/// Drops the cases that a fork copied from its parent. Each call belongs to the oldest session that has it.
fn drop_copied_cases(all: &mut [(&Session, Findings)]) {
    let mut claimants: Vec<_> = all.iter_mut().filter(|(_, findings)| !findings.cases.is_empty()).collect();
    claimants.sort_by_cached_key(|(session, _)| (session.created_at(), session.id.clone()));
    let mut owners: HashMap<u64, &str> = HashMap::new();
    for (session, findings) in claimants {
        let session: &Session = session;
        findings.cases.retain(|case| *owners.entry(case.call).or_insert(&session.id) == session.id);
    }
}
