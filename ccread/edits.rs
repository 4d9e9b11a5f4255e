//! `--file` and `--overlap`: who edited what.

use std::collections::HashMap;
use std::path::Path;

use ccmail::cli::ccread::ReadArgs;
use ccmail::exit::Exit;
use ccmail::output::{Tint, short_ids, warn};
use ccmail::results::reading::{EditorLine, OverlapLine, SessionLine};
use engine::context::Context;
use engine::failure::{Failure, Result};
use engine::reading::edits::{Editor, Overlap, Overlaps, editors_of};
use engine::reading::search::{SessionFilter, sessions};
use engine::wording::{count, rfc3339, short_path};
use mailbox_core::text::one_line;
use mailbox_core::time::{brief, since};
use session_core::{Branches, Session};

use crate::list::Addresses;
use crate::pager::{Entry, Pager};

const UNSEEN: &str = "edits made through a shell are not seen";

pub fn file(context: &Context, args: &ReadArgs, file: &Path, filter: SessionFilter) -> Result<Exit> {
    let sessions = sessions(context, filter);
    let editors = editors_of(context, &sessions, file, filter.since)?;
    if editors.is_empty() {
        let file = one_line(&file.to_string_lossy(), usize::MAX);
        return Err(Failure::no(format!("no transcript records an edit of {file}, and {UNSEEN}"))
            .hint("see who committed it with: git log, then ccread --commit SHA"));
    }
    let (mut pager, listing) = (Pager::new(context, args, None, filter.since), Listing::new(context, &sessions));
    for (session, editor) in listing.with_sessions(&editors) {
        if args.json {
            pager.out.json(&listing.json(session, editor))?;
        } else {
            pager.line(listing.lines(session, editor, ""))?;
        }
    }
    pager.finish()?;
    if !args.json {
        warn(UNSEEN);
    }
    Ok(Exit::Done)
}

pub fn overlap(context: &Context, args: &ReadArgs, filter: SessionFilter) -> Result<Exit> {
    let (sessions, mut tracker) = (sessions(context, filter), Overlaps::since(filter.since));
    let overlaps = tracker.update(context, &sessions.iter().collect::<Vec<_>>());
    for error in &tracker.skipped {
        warn(format!("warning: skipped {error}"));
    }
    let (mut pager, listing) = (Pager::new(context, args, None, filter.since), Listing::new(context, &sessions));
    for Overlap { file, editors, same_checkout } in &overlaps {
        if args.json {
            let details = listing.with_sessions(editors).map(|(session, editor)| listing.json(session, editor));
            pager.out.json(&OverlapLine {
                path: file.path.to_string_lossy().into_owned(),
                repository: file.repository.as_ref().map(|path| path.to_string_lossy().into_owned()),
                sessions: editors.iter().map(|editor| editor.session.clone()).collect(),
                same_checkout: *same_checkout,
                editors: details.collect(),
            })?;
            continue;
        }
        let note = if *same_checkout { "  [same checkout]" } else { "  [separate worktrees]" };
        pager.heading(Entry::tinted(Tint::Bold, short_path(&context.machine().home, &file.path), note));
        for (session, editor) in listing.with_sessions(editors) {
            pager.line(listing.lines(session, editor, "  "))?;
        }
    }
    pager.finish()?;
    if overlaps.is_empty() {
        warn(format!("no two running sessions have edited one file, but {UNSEEN}"));
    } else if !args.json {
        warn(format!("nothing is locked, and {UNSEEN}"));
    }
    Ok(Exit::Done)
}

/// Formats each editor of a file together with the editor's session.
struct Listing<'a> {
    context: &'a Context,
    sessions: HashMap<&'a str, &'a Session>,
    addresses: Addresses,
    branches: Branches,
    short: Box<dyn Fn(&str) -> String + 'a>,
}

impl<'a> Listing<'a> {
    fn new(context: &'a Context, sessions: &'a [Session]) -> Listing<'a> {
        let short = Box::new(short_ids(sessions.iter().map(|session| session.id.as_str())));
        let sessions = sessions.iter().map(|session| (session.id.as_str(), session)).collect();
        Listing { context, sessions, addresses: Addresses::read(context), branches: Branches::default(), short }
    }

    fn with_sessions(&self, editors: &'a [Editor]) -> impl Iterator<Item = (&'a Session, &'a Editor)> {
        editors.iter().filter_map(|editor| Some((*self.sessions.get(editor.session.as_str())?, editor)))
    }

    fn json(&self, session: &Session, editor: &Editor) -> EditorLine {
        EditorLine {
            session: SessionLine::of(session, &self.branches),
            addresses: self.addresses.of(session),
            edits: editor.edits,
            last_edit: editor.last_edit.map(rfc3339),
            path: editor.path.to_string_lossy().into_owned(),
        }
    }

    fn lines(&self, session: &Session, editor: &Editor, indent: &str) -> String {
        let when = editor.last_edit.map_or(String::new(), |at| format!(", the last {} ago", brief(since(at))));
        format!(
            "{indent}{}  {}  {}  {}\n{indent}  {}{when}: {}",
            (self.short)(&session.id),
            session.agent,
            session.status,
            self.addresses.with_title(session),
            count(editor.edits, "edit"),
            short_path(&self.context.machine().home, &editor.path),
        )
    }
}
