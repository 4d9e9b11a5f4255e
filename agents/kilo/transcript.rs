//! Kilo: every session in `kilo.db`.

use std::io;

use session_core::{Cursor, Found, Machine, Millis, Reader, Sink, Source, TranscriptFormat, Wanted};

use super::Kilo;
use crate::opencode_family;

impl Reader for Kilo {
    fn discover(&self, machine: &Machine, wanted: Wanted<'_>, found: &mut Found) {
        opencode_family::discover(&Kilo, machine, wanted, found);
    }

    fn side_titles(&self, _machine: &Machine, source: &Source) -> Vec<(String, bool)> {
        opencode_family::titles(source)
    }
}

impl TranscriptFormat for Kilo {
    fn read(&self, source: &Source, _cursor: &mut Cursor, _end: u64, sink: &mut Sink<'_>) -> io::Result<()> {
        opencode_family::read(source, sink)
    }

    fn created_at(&self, source: &Source) -> Option<Millis> {
        opencode_family::created_at(source)
    }

    fn subagents(&self, session: &Source) -> Vec<(Source, String)> {
        opencode_family::subagents(session)
    }
}
