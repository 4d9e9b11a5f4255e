//! Chooses the sessions that a listing or a search covers, and searches their prose.

use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::sync::Mutex;

use mailbox_core::text::one_line;
use regex::bytes::{Regex, RegexBuilder};
use session_core::{Conversation, Millis, Needs, Session, Sifting, Source, ToolCalls, Turn, parallel};

use crate::context::{Context, PEERS};
use crate::failure::{Failure, Result};
use crate::observer::Warning;
use crate::reading::unshown::UnshownMail;
use crate::repositories::here::Here;

/// Sessions are searched in groups of about this many transcript bytes, which bounds the matches held in memory.
const GROUP_BYTES: u64 = 256 << 20;
/// A search for the newest matches drops the older ones each time that it has gathered this many extra hits.
const MAX_SPARE_HITS: usize = 10_000;

/// Compiles `pattern` as a regular expression that ignores case.
pub fn compile(pattern: &str) -> Result<Regex> {
    let built = RegexBuilder::new(pattern).case_insensitive(true).multi_line(true).build();
    built.map_err(|error| Failure::usage(error).hint("to search for plain text, add --fixed"))
}

/// Which sessions a listing or a search covers.
#[derive(Clone, Copy, Debug)]
pub struct SessionFilter {
    pub since: Option<Millis>,
    /// Whether to cover only the sessions in the current repository, or else under the current directory.
    pub here: bool,
}

/// The sessions that `filter` accepts, most recently active first.
pub fn sessions(context: &Context, filter: SessionFilter) -> Vec<Session> {
    let here = filter.here.then(|| Here::current(context).map(Here::remembering));
    let is_covered =
        |session: &Session| here.as_ref().is_none_or(|here| here.as_ref().is_ok_and(|here| here.has(session)));
    let mut sessions = context.roster().sessions;
    sessions.retain(|session| session.last_active >= filter.since && is_covered(session));
    sessions
}

/// The copies of a transcript to search. The current copy has every turn, unless the copies have diverged.
fn searched_copies(session: &Session) -> impl Iterator<Item = &Source> {
    session.copies.iter().take(if session.diverged { usize::MAX } else { 1 })
}

/// Which of a conversation's turns to show: each match, and `around` turns on each side of it.
pub fn with_neighbours(is_match: &[bool], around: usize) -> Vec<bool> {
    let mut is_shown = vec![false; is_match.len()];
    let mut filled = 0;
    for at in (0..is_match.len()).filter(|&at| is_match[at]) {
        let end = at.saturating_add(around).saturating_add(1).min(is_match.len());
        is_shown[at.saturating_sub(around).max(filled)..end].fill(true);
        filled = end;
    }
    is_shown
}

pub struct Query<'a> {
    pub pattern: &'a Regex,
    /// The times within which a turn can match. A turn with no time is within any range.
    pub times: RangeInclusive<Millis>,
    pub tools: ToolCalls,
    /// How many turns to give on each side of a match.
    pub around: usize,
    /// If set, return only this many of the newest matches.
    pub newest: Option<usize>,
}

/// A turn that a search returns.
#[derive(PartialEq)]
pub struct Hit {
    pub turn: Turn,
    /// Whether the turn itself matches. Otherwise the turn is context next to a match.
    pub is_match: bool,
}

impl Query<'_> {
    fn hits_in(&self, source: &Source, sifting: &Sifting, unshown: &UnshownMail<'_>) -> session_core::Result<Vec<Hit>> {
        let mut turns = match self.tools {
            ToolCalls::Included => {
                let mut conversation = Conversation::new(PEERS, self.tools);
                conversation.update(source)?;
                conversation.turns
            }
            ToolCalls::Omitted => {
                let prose = sifting.prose(source)?;
                let matching = prose.turns(|text| self.pattern.is_match(text));
                if self.around == 0 || matching.is_empty() { matching } else { prose.turns(|_| true) }
            }
        };
        turns.retain(|turn| turn.time.is_none_or(|time| time <= *self.times.end()));
        let matches = |turn: &Turn| {
            turn.time.is_none_or(|time| self.times.contains(&time))
                && self.pattern.is_match(turn.text.as_bytes())
                && !unshown.is_in(turn)
        };
        let hits = turns.into_iter().map(|turn| Hit { is_match: matches(&turn), turn });
        let mut hits = self.beside_matches(hits.collect());
        for hit in hits.iter_mut().filter(|hit| !hit.is_match) {
            unshown.mask(std::slice::from_mut(&mut hit.turn));
        }
        Ok(hits)
    }

    fn beside_matches(&self, hits: Vec<Hit>) -> Vec<Hit> {
        let is_shown = with_neighbours(&Vec::from_iter(hits.iter().map(|hit| hit.is_match)), self.around);
        hits.into_iter().zip(is_shown).filter_map(|(hit, is_shown)| is_shown.then_some(hit)).collect()
    }

    /// Keeps only the newest `count` matches in `found`. In `found`, the session that spoke last must come first.
    fn keep_newest(&self, count: usize, found: &mut Vec<(&Session, Vec<Hit>)>) {
        let mut matches = Vec::new();
        for (session, hits) in found.iter_mut() {
            let own = hits.iter_mut().rev().filter(|hit| hit.is_match);
            matches.extend(own.map(|hit| (Reverse(hit.turn.time.or(session.last_active)), hit)));
        }
        matches.sort_by_key(|(time, _)| *time);
        for (_, hit) in matches.into_iter().skip(count) {
            hit.is_match = false;
        }
        for (_, hits) in found.iter_mut() {
            *hits = self.beside_matches(std::mem::take(hits));
        }
        found.retain(|(_, hits)| !hits.is_empty());
    }
}

/// The sessions that `filter` accepts, and which of their transcripts may hold a match of `pattern`.
pub fn sifted_sessions(context: &Context, filter: SessionFilter, pattern: &Regex) -> (Vec<Session>, Sifting) {
    let sift = || context.cache().sift(&Needs::of_pattern(pattern.as_str()));
    let (sessions, mut sifting) = parallel::join(|| sessions(context, filter), sift);
    sifting.prepare_for(sessions.iter().flat_map(searched_copies));
    (sessions, sifting)
}

/// Calls `visit` with each session that has a match, and that session's hits.
///
/// The session that spoke last within the query's times comes first, so that repeating a query gives the same order.
pub fn search<'a>(
    context: &Context,
    sessions: &'a [Session],
    sifting: &Sifting,
    query: &Query<'_>,
    mut visit: impl FnMut(&Session, Vec<Hit>) -> Result<()>,
) -> Result<()> {
    let Some(count) = query.newest else { return search_each(context, sessions, sifting, query, visit) };
    let (mut found, mut held) = (Vec::<(&'a Session, Vec<Hit>)>::new(), 0);
    search_each(context, sessions, sifting, query, |session, hits| {
        held += hits.len();
        found.push((session, hits));
        if held > count.saturating_add(MAX_SPARE_HITS) {
            query.keep_newest(count, &mut found);
            held = 0;
        }
        Ok(())
    })?;
    query.keep_newest(count, &mut found);
    found.into_iter().try_for_each(|(session, hits)| visit(session, hits))
}

fn search_each<'a>(
    context: &Context,
    sessions: &'a [Session],
    sifting: &Sifting,
    query: &Query<'_>,
    mut visit: impl FnMut(&'a Session, Vec<Hit>) -> Result<()>,
) -> Result<()> {
    let (cache, unshown) = (context.cache(), UnshownMail::of_caller(context));
    let may_match = |session: &&Session| {
        query.tools == ToolCalls::Included || !searched_copies(session).all(|copy| sifting.rules_out(copy))
    };
    let mut sessions: Vec<&Session> = sessions.iter().filter(may_match).collect();
    let until = Some(*query.times.end());
    sessions.sort_by_cached_key(|&session| {
        let earlier = || {
            let turns = cache.prose(session.transcript()?).ok()?.turns(|_| true);
            turns.iter().map(|turn| turn.time).filter(|time| *time <= until).max()?
        };
        (Reverse(if session.last_said <= until { session.last_said } else { earlier() }), &session.id)
    });
    // Keep a pool of copies of the regex. Threads that share a regex contend for its scratch space, and each new copy
    // has to build its automaton again.
    let spare = Mutex::new(Vec::new());
    let search = |session: &&Session| {
        let pattern = spare.lock().ok().and_then(|mut spare| spare.pop()).unwrap_or_else(|| query.pattern.clone());
        let (own, mut hits) = (Query { pattern: &pattern, times: query.times.clone(), ..*query }, Vec::new());
        for copy in searched_copies(session) {
            let mut found = own.hits_in(copy, sifting, &unshown)?;
            found.retain(|hit| !hits.contains(hit));
            hits.extend(found);
        }
        if let Ok(mut spare) = spare.lock() {
            spare.push(pattern);
        }
        Ok::<_, session_core::ReadError>(hits)
    };
    let mut bytes = 0;
    let groups = sessions.chunk_by(|_, next| {
        bytes += next.transcript().map_or(0, |source| source.stamp.bytes);
        let fits = bytes < GROUP_BYTES;
        if !fits {
            bytes = 0;
        }
        fits
    });
    for group in groups {
        for (session, hits) in group.iter().zip(parallel::map(group, search)) {
            match hits {
                Ok(hits) if hits.is_empty() => {}
                Ok(hits) => visit(session, hits)?,
                Err(error) => context.warn(Warning::Problem(format!("skipped {error}"))),
            }
        }
    }
    Ok(())
}

/// One line of `text` around the first match of `pattern`.
pub fn excerpt(text: &str, pattern: &Regex, width: usize) -> String {
    if width == 0 {
        return one_line(text, usize::MAX);
    }
    let start = text
        .floor_char_boundary(pattern.find(text.as_bytes()).map_or(0, |found| found.start()).saturating_sub(width / 3));
    format!("{}{}", if start > 0 { "…" } else { "" }, one_line(&text[start..], width))
}
