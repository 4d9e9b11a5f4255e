//! A thread's rollout files, called pages. Editing an earlier prompt starts a new page, whose header says how much of
//! an earlier page is kept.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use session_core::json::Object;
use session_core::{Cursor, Event, Found, Sink, Source, Status, TranscriptFormat, hash};

use super::Codex;
use super::catalogue::Catalogue;
use crate::common::stem;

const ID_CHARS: usize = 36;

/// One rollout file.
#[derive(Clone, Debug)]
pub(super) struct Page {
    pub thread: String,
    /// The page's id. A thread's first page has the thread's id.
    pub id: String,
    pub path: PathBuf,
}

impl Page {
    /// Parses a file name: `rollout-TIME-THREAD.jsonl`, or `rollout-TIME-THREAD_PAGE.jsonl`.
    pub fn at(path: &Path) -> Option<Page> {
        let name = stem(path.file_name()?.to_str()?)?;
        let (first, page) = name.split_once('_').map_or((name, None), |(first, page)| (first, Some(page)));
        let thread = first.get(first.len().checked_sub(ID_CHARS)?..)?;
        Some(Page { thread: thread.to_owned(), id: page.unwrap_or(thread).to_owned(), path: path.to_owned() })
    }

    /// The key that sorts a thread's pages, oldest first. Page ids rise with time. The local time in a file name may
    /// not.
    pub fn order(&self) -> (bool, String) {
        (self.id != self.thread, self.id.clone())
    }
}

/// Passes the rollouts under `home` to `visit`, one folder at a time and newest day first, until `visit` returns true.
pub(super) fn walk(home: &Path, found: &mut Found, mut visit: impl FnMut(Vec<Page>) -> bool) {
    let mut folders = vec![(home.join("archived_sessions"), 0), (home.join("sessions"), 0)];
    while let Some((folder, depth)) = folders.pop() {
        let (mut entries, mut pages) = (found.list(&folder), Vec::new());
        entries.sort();
        for (_, path) in entries {
            match Page::at(&path) {
                Some(page) => pages.push(page),
                None if depth < 3 => folders.push((path, depth + 1)),
                None => {}
            }
        }
        if visit(pages) {
            break;
        }
    }
}

/// The earlier page that a page continues, and how much of the earlier page is kept.
struct Base {
    page: String,
    /// The ordinal of the earlier page's first record that is not kept.
    end: u64,
}

fn base_of(source: &Source) -> Option<Base> {
    let mut base = None;
    let mut note = |header: &Object<'_>| {
        let fields = header.child("payload").child("history_base");
        base = fields.get("end_ordinal_exclusive").number().map(|end| Base { page: fields.string("thread_id"), end });
    };
    source.records(&mut Cursor::default(), 1, &mut note).ok()?;
    base
}

/// An earlier file of a conversation.
pub(super) struct Part {
    pub source: Source,
    /// The ordinal of the first record that the model is no longer given.
    end: u64,
    /// Whether the file belongs to this thread, and not to the parent of a fork. In the thread's own file, the records
    /// from `end` on were rewound. In a parent's file, those records were never part of the fork.
    is_own: bool,
}

/// The files that come before `latest`, the oldest first, and whether any is missing.
pub(super) fn parts_before(latest: &Source) -> (Vec<Part>, Option<Missing>) {
    let (Some(own), mut base) = (Page::at(&latest.path), base_of(latest)) else { return (Vec::new(), None) };
    if base.is_none() && own.id == own.thread {
        return (Vec::new(), None);
    }
    let mut found = Found::default();
    let (catalogue, mut visited) = (Catalogue::around(latest), HashSet::from([own.id.clone()]));
    let mut part = |page: &Page, end| {
        found.add(&Codex, &page.thread, page.path.clone(), Status::Unknown);
        found.sources.pop().map(|(source, _)| (page.order(), Part { source, end, is_own: page.thread == own.thread }))
    };
    let (mut kept, mut missing) = (Vec::new(), None);
    while let Some(Base { page, end }) = base.take() {
        let earlier = catalogue.page(&page).filter(|page| visited.insert(page.id.clone()));
        let earlier = earlier.and_then(|page| part(page, end));
        base = earlier.as_ref().and_then(|(_, earlier)| base_of(&earlier.source));
        missing = earlier.is_none().then_some(Missing);
        kept.extend(earlier);
    }
    let (mut ours, inherited): (Vec<_>, Vec<_>) = kept.into_iter().rev().partition(|(_, part)| part.is_own);
    // Add the thread's earlier pages that `latest` does not continue. A rewind has dropped all of their records.
    let rewound =
        catalogue.pages_of(&own.thread).filter(|page| !visited.contains(&page.id) && page.order() < own.order());
    ours.extend(rewound.filter_map(|page| part(page, 0)));
    ours.sort_by(|(a, _), (b, _)| a.cmp(b));
    ours.dedup_by(|(a, _), (b, _)| a == b);
    (inherited.into_iter().chain(ours).map(|(_, part)| part).collect(), missing)
}

/// Marks that an earlier page, which a later page continues, is gone.
pub(super) struct Missing;

/// Parses every page that comes before `latest`.
pub(super) fn read_before(latest: &Source, sink: &mut Sink<'_>) -> io::Result<()> {
    let (parts, missing) = parts_before(latest);
    if missing.is_some() {
        sink.skip_unknown("history_base, whose file is gone");
    }
    for Part { source, end, is_own } in parts {
        let (mut cursor, mut is_past_end) = (Cursor::default(), false);
        let anchor = hash(source.path.as_os_str().as_encoded_bytes());
        source.records(&mut cursor, u64::MAX, &mut |record| {
            if !is_past_end && (end == 0 || record.get("ordinal").number() >= Some(end)) {
                is_past_end = true;
                sink.push(Event::Mark(anchor));
            }
            if is_own || !is_past_end {
                Codex.parse(record, sink);
            }
        })?;
        sink.skip_also(cursor.skipped);
        if is_past_end {
            sink.push(Event::Rewind(anchor));
        }
        sink.push(Event::TurnEnd(None));
    }
    Ok(())
}
