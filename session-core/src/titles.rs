//! Finds the caller's own transcript and title, without a search for sessions and without reading the whole transcript.

use crate::cache::Cache;
use crate::event::{Detail, Event};
use crate::finder::Finder;
use crate::identity::Caller;
use crate::session::best_title;
use crate::sink::Sink;
use crate::transcript::Source;

impl Caller {
    /// The caller's transcript. No search is needed if the client's record says where the transcript is.
    pub fn transcript(&self, finder: &Finder) -> Option<Source> {
        let direct = self.client.as_ref().and_then(|client| finder.reader(self.agent)?.transcript_of(client));
        direct.or_else(|| finder.session(Some(self.agent), &self.id)?.copies.into_iter().next())
    }

    /// The caller's title, at a cost that does not grow with the size of the transcript.
    pub fn title(&self, finder: &Finder, cache: &Cache, transcript: Option<&Source>) -> Option<String> {
        let mut titles: Vec<(String, bool)> = self.client.iter().filter_map(|client| client.title.clone()).collect();
        if let Some((source, reader)) = transcript.zip(finder.reader(self.agent)) {
            titles.extend(reader.side_titles(&finder.machine, source));
            titles.extend(recent_titles(source, cache));
        }
        best_title(&titles)
    }
}

/// The titles that the cache has for `source`, and those in the parts of the file that are cheap to search.
fn recent_titles(source: &Source, cache: &Cache) -> Vec<(String, bool)> {
    const NEAR_BYTES: u64 = 28 << 10;
    const FAR_BYTES: u64 = 256 << 10;
    const CATCH_UP_BYTES: u64 = 16 << 20;
    let Some(needle) = source.agent.facts().title_needle else {
        return cache.peek(source).map(|summary| summary.facts.titles).unwrap_or_default();
    };
    let search = |start: u64, end: u64| {
        let mut titles = Vec::new();
        let mut note = |event| {
            if let Event::Title { text, human } = event {
                titles.push((text, human));
            }
        };
        let mut sink = Sink::new(source, Detail::Full, &mut note);
        let _ = source.chunks(start, end, &mut |chunk| {
            for at in memchr::memmem::find_iter(chunk, needle) {
                let start = memchr::memrchr(b'\n', &chunk[..at]).map_or(0, |newline| newline + 1);
                let end = memchr::memchr(b'\n', &chunk[at..]).map_or(chunk.len(), |newline| at + newline);
                if let Some(record) =
                    std::str::from_utf8(&chunk[start..end]).ok().and_then(|line| serde_json::from_str(line).ok())
                {
                    source.format.parse(&record, &mut sink);
                }
            }
            false
        });
        titles
    };
    let bytes = source.stamp.bytes;
    // A client repeats a human's title near the end of the file, so this first search is usually enough.
    let near = search(bytes.saturating_sub(NEAR_BYTES), bytes);
    if bytes <= NEAR_BYTES || near.iter().any(|(_, human)| *human) {
        return near;
    }
    let (known, read) = match cache.peek(source).filter(|summary| source.continues(&summary.cursor)) {
        Some(summary) => (summary.facts.titles, summary.cursor.offset()),
        None => (search(0, NEAR_BYTES), 0),
    };
    // Updating the cache entry makes later calls cheap, so do it if the unread part of the file is of moderate size.
    if (FAR_BYTES..CATCH_UP_BYTES).contains(&bytes.saturating_sub(read))
        && let Ok((summary, _)) = cache.entry(source)
    {
        return summary.facts.titles;
    }
    [known, search(read.max(bytes.saturating_sub(FAR_BYTES)), bytes)].concat()
}
