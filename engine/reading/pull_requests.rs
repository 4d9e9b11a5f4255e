//! The evidence that a tool call opened a pull request or a merge request.

use regex::bytes::Regex;
use session_core::Session;

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::git;
use crate::powers::shell;
use crate::reading::here::Here;
use crate::reading::provenance::{Artifact, Claim, FinishedCall, Proof};
use crate::reading::search::compile;

/// What stands between a project's address and a request's number, on the forges.
const MARKERS: [&str; 5] = ["/-/merge_requests/", "/merge_requests/", "/pull/", "/pulls/", "/pull-requests/"];

/// A request's address, taken apart.
#[derive(Debug, PartialEq, Eq)]
struct Address {
    /// In lower case, as `github.com/acme/shop`. What a user types may lack the host.
    project: String,
    number: u64,
}

impl Address {
    fn parse(text: &str) -> Option<Address> {
        let short_form = || text.split_once(['#', '!']).filter(|(project, _)| project.contains('/'));
        let (project, rest) = MARKERS.iter().find_map(|marker| text.split_once(marker)).or_else(short_form)?;
        let number = rest.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()?;
        Some(Address { project: project_of(project), number })
    }
}

/// The project that a web address or a git remote names.
fn project_of(address: &str) -> String {
    let bare = address.rsplit("://").next().unwrap_or(address);
    let bare = bare.split_once('@').map_or(bare, |(_, rest)| rest).trim_start_matches("www.");
    bare.trim_end_matches('/').trim_end_matches(".git").replace(':', "/").to_lowercase()
}

pub struct PullRequestQuery {
    pub number: u64,
    /// The projects that it can be in. With none, it can be in any.
    projects: Vec<String>,
    /// For a bare number in a repository that has remotes. A fork's sessions open their requests in another project.
    here: Option<Here>,
    mention: Regex,
}

impl PullRequestQuery {
    /// `text` is a request's address, or its number in the current repository's project.
    pub fn new(context: &Context, text: &str) -> Result<PullRequestQuery> {
        let (number, projects, here) = match Address::parse(text.trim()) {
            Some(Address { project, number }) => (number, vec![project], None),
            None => {
                let number = text.trim().trim_start_matches(['#', '!']).parse();
                let number = number.map_err(|_| Failure::usage("--pr takes a pull request's number or address"))?;
                let remotes = git::run(&["config", "--get-regexp", r"^remote\..*\.url$"]).unwrap_or_default();
                let addresses = remotes.lines().filter_map(|line| line.split_once(' ')).map(|(_, address)| address);
                let projects: Vec<String> = addresses.filter(|address| address.contains(':')).map(project_of).collect();
                let here = (!projects.is_empty()).then(|| Here::current(context)).transpose()?;
                (number, projects, here)
            }
        };
        let address = format!(r"\S*(?:{}){number}\b", MARKERS.join("|"));
        let mention =
            compile(&format!(r"{address}|[#!]{number}\b|\b(?:pr|mr|pull request|merge request|pr \w+) {number}\b"))?;
        Ok(PullRequestQuery { number, projects, here, mention })
    }

    /// Whether a bare number stands for a request of the current repository only.
    pub fn is_of_this_repository(&self) -> bool {
        self.here.is_some()
    }

    fn is_it(&self, address: &Address, session: &Session) -> bool {
        let is_its = |project: &String| format!("/{}", address.project).ends_with(&format!("/{project}"));
        address.number == self.number
            && (self.projects.is_empty()
                || self.projects.iter().any(is_its)
                || self.here.as_ref().is_some_and(|here| here.has(session)))
    }
}

/// The addresses that a call printed for the requests that it opened.
fn opened<'a>(call: &FinishedCall<'a>) -> Vec<&'a str> {
    if call.tool.contains("create_pull_request") || call.tool.contains("create_merge_request") {
        let words = call.output.split(|character: char| character.is_whitespace() || character == '"');
        let is_own = |word: &&str| !word.contains("://api.") && !call.input.contains(*word);
        return Vec::from_iter(words.filter(is_own).find(|word| is_address(word)));
    }
    let creates = |command: &shell::SimpleCommand| match command.unwrapped() {
        [program, noun, verb, ..] if ["gh", "glab"].contains(&program.rsplit('/').next()?) => {
            Some(["pr", "mr"].contains(&noun.as_str()) && ["create", "new"].contains(&verb.as_str()))
        }
        _ => None,
    };
    let forge_commands: Vec<bool> = shell::commands_run_by(call.input).iter().filter_map(creates).collect();
    let mut addresses: Vec<&str> = call.output.lines().map(str::trim).filter(|line| is_address(line)).collect();
    let leading = forge_commands.iter().take_while(|creates| **creates).count();
    if leading > 0 {
        addresses.truncate(leading);
        addresses
    } else {
        // After `gh pr view ||`, the address may be that of a request which was open already.
        Vec::from_iter(addresses.pop().filter(|_| forge_commands.last() == Some(&true) && !call.input.contains("||")))
    }
}

fn is_address(text: &str) -> bool {
    text.starts_with("http") && !text.contains(char::is_whitespace) && Address::parse(text).is_some()
}

impl Artifact for PullRequestQuery {
    fn needles(&self, _session: &Session) -> Vec<String> {
        ["/", "#", "!", " ", ":"].map(|before| format!("{before}{}", self.number)).to_vec()
    }

    fn mention(&self) -> &Regex {
        &self.mention
    }

    fn is_meant_by(&self, mention: &str, session: &Session) -> bool {
        match Address::parse(mention) {
            Some(address) => self.is_it(&address, session),
            None => self.here.as_ref().is_none_or(|here| here.has(session)),
        }
    }

    fn is_linked_by(&self, number: u64, address: &str, session: &Session) -> bool {
        number == self.number && self.is_meant_by(address, session)
    }

    fn may_make(&self, tool: &str, input: &str) -> bool {
        tool.contains("create_") || input.contains("gh ") || input.contains("glab ")
    }

    fn claims(&self, call: &FinishedCall<'_>) -> Vec<Claim> {
        let is_it = |text: &&str| Address::parse(text).is_some_and(|address| self.is_it(&address, call.session));
        let own = opened(call).into_iter().filter(is_it).filter(|_| !call.output.contains("already exists"));
        own.map(|address| Claim { version: 0, proof: Proof::Printed, sign: address.to_owned() }).collect()
    }
}
