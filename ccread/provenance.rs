//! `--commit` and `--pr`: the session that made something, told apart from those that only mention it.

use std::collections::HashMap;

use ccmail::address::short_ids;
use ccmail::checkpoint::{self, Snapshot};
use ccmail::cli::ccread::Args;
use ccmail::failure::{Exit, Failure, Result};
use ccmail::output::{Out, Tint, count, warn};
use ccmail::world::World;
use mailbox_core::text::one_line;
use regex::bytes::Regex;
use serde_json::json;
use session_core::{Detail, Event, Millis, Session, Source, claude, parallel};

use crate::render::{Printer, session_json, title, turn_json};
use crate::search::{compile, excerpt};

const MAX_MENTIONS: usize = 10;
const CHECKPOINT_TURNS: usize = 20;

struct Quarry {
    /// Raw text without which a transcript need not be parsed.
    needles: Vec<String>,
    mention: Regex,
    /// A call that can make the thing, and how its result names what it made.
    maker: Regex,
    result: Regex,
    pull_request: Option<u64>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Relation {
    Made,
    /// The agent recorded a link to it, and the transcript does not show it being made.
    Linked,
    Mentioned,
}

pub fn commit(world: &World, args: &Args, sha: &str, since: Option<Millis>) -> Result<Exit> {
    let sha = sha.to_ascii_lowercase();
    if !(7..=64).contains(&sha.len()) || !sha.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(
            Failure::usage("--commit takes 7 to 64 hexadecimal digits").hint("get them with: git rev-parse HEAD")
        );
    }
    // Any abbreviation of seven digits or more, or any longer id that starts with what was given.
    let any_length = sha[7..].chars().rev().fold("[0-9a-f]*".to_owned(), |rest, digit| format!("(?:{digit}{rest})?"));
    let id = format!(r"\b{}{any_length}\b", &sha[..7]);
    let quarry = Quarry {
        needles: vec![sha[..7].to_owned()],
        mention: compile(&id, false)?,
        maker: compile(r"\bgit\b[^|;&\n]*\b(commit|cherry-pick|revert|merge|am)\b", false)?,
        // Git's own summary line, or a quiet commit followed by a command that prints the new head first.
        result: compile(&format!(r"\[[^\]\n]+ {id}\].*|\A\s*(?:commit )?{id}.*"), false)?,
        pull_request: None,
    };
    let mut checkpoints =
        checkpoint::Notes::here().and_then(|notes| Ok(notes.on(&notes.commit(&sha)?))).unwrap_or_default();
    checkpoints.retain(|snapshot| args.agent.is_none_or(|agent| agent == snapshot.agent));
    let reported = report(args, &crate::sessions(world, args, since), &quarry, &format!("commit {sha}"));
    checkpoints.iter().try_for_each(|snapshot| show_checkpoint(args, snapshot))?;
    if checkpoints.is_empty() { reported } else { Ok(Exit::Done) }
}

fn show_checkpoint(args: &Args, snapshot: &Snapshot) -> Result<()> {
    let (mut out, total) = (Out::default(), snapshot.turns.len());
    let shown =
        &snapshot.turns[total.saturating_sub(args.last.unwrap_or(if args.json { total } else { CHECKPOINT_TURNS }))..];
    if args.json {
        let mut line = snapshot.summary();
        (line["relation"], line["conversation"]) =
            (json!("checkpoint"), shown.iter().map(|turn| turn_json(&snapshot.session, turn)).collect());
        return Ok(out.json(&line)?);
    }
    out.tinted(Tint::Bold, "checkpoint", &format!(" {}", snapshot.describe()))?;
    if shown.len() < total {
        out.line(format!("{} not shown. All: add --last {total}", count(total - shown.len(), "earlier turn")))?;
    }
    let mut printer = Printer { session: &snapshot.session, json: false, width: args.width, day: String::new() };
    Ok(shown.iter().try_for_each(|turn| printer.turn(&mut out, turn))?)
}

pub fn pull_request(world: &World, args: &Args, text: &str, since: Option<Millis>) -> Result<Exit> {
    let digits = text.trim_end_matches('/').rsplit(['#', '/']).next().unwrap_or(text);
    let number: u64 = digits.parse().map_err(|_| Failure::usage("--pr takes a pull request's number or address"))?;
    let repository = text
        .rsplit_once("/pull/")
        .map_or(r"\S*".to_owned(), |(start, _)| regex::escape(start.rsplit("://").next().unwrap_or(start)));
    let address = format!(r"\S*{repository}/(?:pull|merge_requests)/{number}\b");
    let quarry = Quarry {
        needles: ["/", "#", " ", ":"].map(|before| format!("{before}{number}")).to_vec(),
        mention: compile(&format!(r"{address}|#{number}\b|\b(?:pr|pull request|pr \w+) {number}\b"), false)?,
        maker: compile(r"\b(gh\s+pr|glab\s+mr)\s+(create|new)\b|create_pull_request", false)?,
        result: compile(&address, false)?,
        pull_request: Some(number),
    };
    report(args, &crate::sessions(world, args, since), &quarry, &format!("pull request {number}"))
}

fn examine(source: &Source, quarry: &Quarry) -> session_core::Result<Option<(Relation, String)>> {
    if !source.may_contain(&quarry.needles)? {
        return Ok(None);
    }
    let (mut calls, mut best): (HashMap<String, String>, Option<(Relation, String)>) = Default::default();
    let mut note = |relation: Relation, evidence: &dyn Fn() -> String| {
        if best.as_ref().is_none_or(|(known, _)| relation < *known) {
            best = Some((relation, evidence()));
        }
    };
    let mentions = |text: &str| quarry.mention.is_match(text.as_bytes());
    source.read(&mut Default::default(), Detail::Full, &mut |event| match event {
        Event::Call { id, name, input, .. } => {
            if mentions(&input) {
                note(Relation::Mentioned, &|| format!("ran: {}", excerpt(&input, &quarry.mention, 160)));
            }
            if quarry.maker.is_match(input.as_bytes()) || quarry.maker.is_match(name.as_bytes()) {
                calls.insert(id, input);
            }
        }
        Event::Output { call, text, .. } => match calls.remove(&call).zip(quarry.result.find(text.as_bytes())) {
            Some((input, found)) if quarry.pull_request.is_none() || !text.contains("already exists") => {
                note(Relation::Made, &|| {
                    format!(
                        "ran: {} -> {}",
                        excerpt(&input, &quarry.maker, 100),
                        one_line(&String::from_utf8_lossy(found.as_bytes()), 160)
                    )
                });
            }
            _ if mentions(&text) => {
                note(Relation::Mentioned, &|| format!("saw: {}", excerpt(&text, &quarry.mention, 160)))
            }
            _ => {}
        },
        Event::Said { role, text, .. } if mentions(&text) => {
            note(Relation::Mentioned, &|| format!("{role}: {}", excerpt(&text, &quarry.mention, 160)))
        }
        Event::PullRequest { number, url }
            if Some(number) == quarry.pull_request && (url.is_empty() || quarry.result.is_match(url.as_bytes())) =>
        {
            note(Relation::Linked, &|| format!("its client linked it to {}", one_line(&url, 160)))
        }
        _ => {}
    })?;
    Ok(best)
}

fn report(args: &Args, sessions: &[Session], quarry: &Quarry, what: &str) -> Result<Exit> {
    let look = |session: &Session| {
        let subagents = session.copies.iter().flat_map(claude::subagents).map(|(source, _)| source);
        let sources = session.copies.iter().cloned().chain(subagents);
        sources
            .filter_map(|source| {
                examine(&source, quarry).inspect_err(|error| warn(format!("warning: skipped {error}"))).ok()?
            })
            .min()
    };
    let mut found: Vec<_> = sessions
        .iter()
        .zip(parallel::map(sessions, look))
        .filter_map(|(session, found)| Some((found?, session)))
        .collect();
    found.sort_by(|((one, _), _), ((other, _), _)| one.cmp(other));
    if found.is_empty() {
        return Err(Failure::no(format!("no transcript mentions {what}")));
    }
    let (mut out, short) = (Out::default(), short_ids(sessions.iter().map(|session| session.id.as_str())));
    let limit = if args.json {
        found.len()
    } else {
        MAX_MENTIONS + found.iter().filter(|((relation, _), _)| *relation != Relation::Mentioned).count()
    };
    for ((relation, evidence), session) in found.iter().take(limit) {
        let relation = match relation {
            Relation::Made => "made",
            Relation::Linked => "linked",
            Relation::Mentioned => "mentioned",
        };
        if args.json {
            let mut line = session_json(session);
            (line["relation"], line["evidence"]) = (json!(relation), json!(evidence));
            out.json(&line)?;
        } else {
            out.tinted(
                Tint::Bold,
                &format!("{relation:9}  {}", short(&session.id)),
                &format!("  {}  {}\n  {evidence}", session.agent, title(session)),
            )?;
        }
    }
    if found.len() > limit {
        out.line(format!("{} only mention it. All: add --json", count(found.len() - limit, "more session")))?;
    }
    Ok(Exit::Done)
}
