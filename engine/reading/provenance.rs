//! The session that made something, told apart from those that only mention it.

use std::collections::HashMap;

use mailbox_core::text::one_line;
use regex::bytes::Regex;
use session_core::{Detail, Event, Session, Source, parallel};

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::observer::Warning;
use crate::reading::search::{compile, excerpt};

/// A commit or a pull request, as transcripts would show it.
pub struct Artifact {
    /// Raw text without which a transcript need not be parsed.
    needles: Vec<String>,
    mention: Regex,
    /// A call that can make the thing, and how its result names what it made.
    maker: Regex,
    result: Regex,
    pub pull_request: Option<u64>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Relation {
    Made,
    /// The agent recorded a link to it, and the transcript does not show it being made.
    Linked,
    Mentioned,
}

impl Artifact {
    /// `sha` is in lower case.
    pub fn commit(sha: &str) -> Result<Artifact> {
        if !(7..=64).contains(&sha.len()) || !sha.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(
                Failure::usage("--commit takes 7 to 64 hexadecimal digits").hint("get them with: git rev-parse HEAD")
            );
        }
        // Any abbreviation of seven digits or more, or any longer id that starts with what was given.
        let any_length =
            sha[7..].chars().rev().fold("[0-9a-f]*".to_owned(), |rest, digit| format!("(?:{digit}{rest})?"));
        let id = format!(r"\b{}{any_length}\b", &sha[..7]);
        Ok(Artifact {
            needles: vec![sha[..7].to_owned()],
            mention: compile(&id)?,
            maker: compile(r"\bgit\b[^|;&\n]*\b(commit|cherry-pick|revert|merge|am)\b")?,
            // Git's own summary line, or a quiet commit followed by a command that prints the new head first.
            result: compile(&format!(r"\[[^\]\n]+ {id}\].*|\A\s*(?:commit )?{id}.*"))?,
            pull_request: None,
        })
    }

    /// `text` is its number or its address.
    pub fn pull_request(text: &str) -> Result<Artifact> {
        let digits = text.trim_end_matches('/').rsplit(['#', '/']).next().unwrap_or(text);
        let number: u64 =
            digits.parse().map_err(|_| Failure::usage("--pr takes a pull request's number or address"))?;
        let repository = text
            .rsplit_once("/pull/")
            .map_or(r"\S*".to_owned(), |(start, _)| regex::escape(start.rsplit("://").next().unwrap_or(start)));
        let address = format!(r"\S*{repository}/(?:pull|merge_requests)/{number}\b");
        Ok(Artifact {
            needles: ["/", "#", " ", ":"].map(|before| format!("{before}{number}")).to_vec(),
            mention: compile(&format!(r"{address}|#{number}\b|\b(?:pr|pull request|pr \w+) {number}\b"))?,
            maker: compile(r"\b(gh\s+pr|glab\s+mr)\s+(create|new)\b|create_pull_request")?,
            result: compile(&address)?,
            pull_request: Some(number),
        })
    }
}

fn examine(source: &Source, artifact: &Artifact) -> session_core::Result<Option<(Relation, String)>> {
    if !source.may_contain(&artifact.needles)? {
        return Ok(None);
    }
    let (mut calls, mut best): (HashMap<String, String>, Option<(Relation, String)>) = Default::default();
    let mut note = |relation: Relation, evidence: &dyn Fn() -> String| {
        if best.as_ref().is_none_or(|(known, _)| relation < *known) {
            best = Some((relation, evidence()));
        }
    };
    let mentions = |text: &str| artifact.mention.is_match(text.as_bytes());
    source.read(&mut Default::default(), Detail::Full, &mut |event| match event {
        Event::Call { id, name, input, .. } => {
            if mentions(&input) {
                note(Relation::Mentioned, &|| format!("ran: {}", excerpt(&input, &artifact.mention, 160)));
            }
            if artifact.maker.is_match(input.as_bytes()) || artifact.maker.is_match(name.as_bytes()) {
                calls.insert(id, input);
            }
        }
        Event::Output { call, text, .. } => match calls.remove(&call).zip(artifact.result.find(text.as_bytes())) {
            Some((input, found)) if artifact.pull_request.is_none() || !text.contains("already exists") => {
                note(Relation::Made, &|| {
                    format!(
                        "ran: {} -> {}",
                        excerpt(&input, &artifact.maker, 100),
                        one_line(&String::from_utf8_lossy(found.as_bytes()), 160)
                    )
                });
            }
            _ if mentions(&text) => {
                note(Relation::Mentioned, &|| format!("saw: {}", excerpt(&text, &artifact.mention, 160)))
            }
            _ => {}
        },
        Event::Said { role, text, .. } if mentions(&text) => {
            note(Relation::Mentioned, &|| format!("{role}: {}", excerpt(&text, &artifact.mention, 160)))
        }
        Event::LocalCommand { text: command, .. } if mentions(&command) => {
            note(Relation::Mentioned, &|| format!("human: {}", excerpt(&command, &artifact.mention, 160)))
        }
        Event::PullRequest { number, url }
            if Some(number) == artifact.pull_request
                && (url.is_empty() || artifact.result.is_match(url.as_bytes())) =>
        {
            note(Relation::Linked, &|| format!("its client linked it to {}", one_line(&url, 160)))
        }
        _ => {}
    })?;
    Ok(best)
}

/// The sessions that have to do with `artifact`, the closest first, each with the evidence.
pub fn find_related<'a>(
    context: &Context,
    sessions: &'a [Session],
    artifact: &Artifact,
) -> Vec<((Relation, String), &'a Session)> {
    let closest = |session: &Session| {
        let subagents =
            session.copies.iter().flat_map(|source| source.format.subagents(source)).map(|(source, _)| source);
        let sources = session.copies.iter().cloned().chain(subagents);
        sources
            .filter_map(|source| {
                examine(&source, artifact)
                    .inspect_err(|error| context.warn(Warning::Problem(format!("skipped {error}"))))
                    .ok()?
            })
            .min()
    };
    let mut found: Vec<_> = sessions
        .iter()
        .zip(parallel::map(sessions, closest))
        .filter_map(|(session, found)| Some((found?, session)))
        .collect();
    found.sort_by(|((one, _), _), ((other, _), _)| one.cmp(other));
    found
}
