//! Decides whether a tool call opened a given pull request or merge request.

use regex::bytes::Regex;
use session_core::Session;

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::reading::provenance::{Artifact, Claim, FinishedCall, Proof};
use crate::reading::search::compile;
use crate::repositories::git;
use crate::repositories::here::Here;
use crate::shell::syntax::{self, Output, SimpleCommand};

/// The text between the project and the number in a pull request's URL, on the various forges.
const MARKERS: [&str; 5] = ["/-/merge_requests/", "/merge_requests/", "/pull/", "/pulls/", "/pull-requests/"];

/// The project and number in a pull request's URL.
#[derive(Debug, PartialEq, Eq)]
struct Address {
    /// The project in lower case, such as `github.com/acme/shop`. A project that a user types may lack the host.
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
    /// The projects that the pull request can be in. If the list is empty, any project matches.
    projects: Vec<String>,
    /// The current repository, if the query is a bare number and the repository has remotes. A session in a fork opens
    /// its pull requests upstream, so for sessions here, any project with the same name matches.
    here: Option<Here>,
    mention: Regex,
}

impl PullRequestQuery {
    /// `text` is a pull request's URL, or its number in the current repository's project.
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

    /// Whether the query is a bare number that matches only pull requests of the current repository.
    pub fn is_of_this_repository(&self) -> bool {
        self.here.is_some()
    }

    fn is_it(&self, address: &Address, session: &Session) -> bool {
        let is_its = |project: &String| format!("/{}", address.project).ends_with(&format!("/{project}"));
        let may_be_its_fork = |project: &String| project.rsplit('/').next() == address.project.rsplit('/').next();
        address.number == self.number
            && (self.projects.is_empty()
                || self.projects.iter().any(is_its)
                || (self.projects.iter().any(may_be_its_fork)
                    && self.here.as_ref().is_some_and(|here| here.has(session))))
    }
}

/// Why a `gh` or `glab` command may print a pull request's URL.
#[derive(PartialEq)]
enum ForgeCommand {
    Creates {
        is_captured: bool,
    },
    /// The command may print the URL of a pull request that was already open.
    Shows,
}

impl ForgeCommand {
    fn of(command: &SimpleCommand) -> Option<ForgeCommand> {
        let [program, noun, verb, rest @ ..] = command.unwrapped() else { return None };
        let is_tried_only = rest.iter().any(|flag| flag == "--dry-run");
        match (program.rsplit('/').next()?, noun.as_str(), verb.as_str()) {
            ("gh" | "glab", "pr" | "mr", "create" | "new") if !is_tried_only => {
                Some(ForgeCommand::Creates { is_captured: command.output == Output::Captured })
            }
            ("gh" | "glab", "pr" | "mr", "checks" | "checkout" | "diff" | "merge" | "ready") => None,
            ("gh" | "glab", "pr" | "mr" | "api" | "search", _) => Some(ForgeCommand::Shows),
            _ => None,
        }
    }
}

/// The URLs that a call printed for the pull requests that it opened.
fn opened<'a>(call: &FinishedCall<'a>) -> Vec<&'a str> {
    let words = call.output.split(|character: char| character.is_whitespace() || character == '"');
    let mut anywhere =
        words.filter(|word| is_address(word) && !word.contains("://api.") && !call.input.contains(*word));
    if call.tool.ends_with("create_pull_request") || call.tool.ends_with("create_merge_request") {
        return Vec::from_iter(anywhere.next());
    }
    let commands: Vec<ForgeCommand> = syntax::commands_run_by(call.input).iter().filter_map(ForgeCommand::of).collect();
    let mut own_lines: Vec<&str> = call.output.lines().map(str::trim).filter(|line| is_address(line)).collect();
    match &commands[..] {
        [ForgeCommand::Creates { is_captured: true }] => Vec::from_iter(anywhere.next_back()),
        // With `||`, as in `gh pr view || gh pr create`, either command may have printed the URL.
        all if all.contains(&ForgeCommand::Shows) && call.input.contains("||") => Vec::new(),
        [ForgeCommand::Shows, .., ForgeCommand::Creates { .. }] => Vec::from_iter(own_lines.pop()),
        all => {
            own_lines.truncate(all.iter().take_while(|command| **command != ForgeCommand::Shows).count());
            own_lines
        }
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
        let was_open = call.output.lines().any(|line| line.contains(" request") && line.contains("already exists"));
        if was_open {
            return Vec::new();
        }
        let own = opened(call).into_iter().filter(is_it);
        own.map(|address| Claim { version: 0, proof: Proof::Printed, sign: address.to_owned() }).collect()
    }
}
