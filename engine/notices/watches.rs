//! A session's standing watches. They are a file in its spool, which its own watcher acts on.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use mailbox_core::internal::{SessionMailbox, WatchFile};
use mailbox_core::time::{Millis, now};
use mailbox_core::{MessageId, SessionId};
use serde::{Deserialize, Serialize};

use crate::addressing::name_book::NameBook;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::notices::halt::{Halt, HaltKind};
use crate::notices::lookout::{Lookout, Subject, Watchlist};
use crate::notices::subscriptions::tell;
use crate::powers::proving;

const MAX_SUBJECTS: usize = 200;
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
/// What the sessions in one notice may say together, so that it fits one event.
const NOTICE_CHARS: usize = 2000;
/// Looking takes at most this share of a watcher's time.
const REST_PER_WORK: u32 = 20;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    list: Watchlist,
    /// A notice that is marked as told, and may not have been sent. Its key keeps it from being sent twice.
    unsent: Option<(MessageId, String)>,
    #[serde(default)]
    told_at: Millis,
}

impl Stored {
    fn read(file: &WatchFile) -> Result<Stored> {
        let damaged = |error| {
            Failure::no(format!("the file of this session's watches is damaged: {error}"))
                .hint("start afresh with: ccmail watch --stop")
        };
        file.read()?.map_or(Ok(Stored::default()), |bytes| serde_json::from_slice(&bytes).map_err(damaged))
    }

    fn write(&self, file: &WatchFile) -> Result<()> {
        let is_empty = self.list.subjects.is_empty() && self.unsent.is_none();
        let bytes = serde_json::to_vec(self).map_err(Failure::no)?;
        Ok(file.write((!is_empty).then_some(&bytes))?)
    }
}

/// When a session was last sent a notice from its own watches.
pub(super) fn told_at(session_mailbox: &SessionMailbox) -> Option<Millis> {
    serde_json::from_slice(&session_mailbox.watches().ok()??).ok().map(|stored: Stored| stored.told_at)
}

/// What a proof of the watch on `subject` names.
fn proven_as(subject: &Subject) -> String {
    serde_json::to_string(subject).unwrap_or_default()
}

pub(crate) fn subjects(own: &SessionMailbox) -> Vec<String> {
    let stored = own.watches().ok().flatten().and_then(|bytes| serde_json::from_slice::<Stored>(&bytes).ok());
    stored.map_or(Vec::new(), |stored| stored.list.subjects.iter().map(proven_as).collect())
}

/// Takes over the watches that the session had under its ids from before `/clear`.
fn inherit(own: &SessionMailbox, predecessors: &[SessionId]) -> Result<()> {
    for old in predecessors.iter().map(|old| own.mailbox().for_session(old)) {
        if old.watches()?.is_none() {
            continue;
        }
        let (from, to) = (old.lock_watches(LOCK_TIMEOUT)?, own.lock_watches(LOCK_TIMEOUT)?);
        let (earlier, mut stored) = (Stored::read(&from).unwrap_or_default(), Stored::read(&to)?);
        let new: Vec<Subject> =
            earlier.list.subjects.into_iter().filter(|one| !stored.list.subjects.contains(one)).collect();
        stored.list.subjects.extend(new);
        stored.list.marks.extend(earlier.list.marks);
        stored.list.since = stored.list.since.max(earlier.list.since);
        stored.unsent = stored.unsent.or(earlier.unsent);
        stored.write(&to)?;
        from.write(None)?;
    }
    Ok(())
}

fn edit(own: &SessionMailbox, change: impl FnOnce(&mut Watchlist) -> Result<()>) -> Result<Watchlist> {
    inherit(own, &own.predecessors()?)?;
    let file = own.lock_watches(LOCK_TIMEOUT)?;
    let mut stored = Stored::read(&file)?;
    change(&mut stored.list)?;
    stored.write(&file)?;
    Ok(stored.list)
}

/// Adds what `queries` name to `list`. If one of them fails, the list is of no use.
pub fn extend(context: &Context, list: &mut Watchlist, queries: &[String], own: Option<&SessionId>) -> Result<()> {
    let mailbox = context.create_mailbox()?;
    for query in queries {
        let subject = Subject::named(context, &mailbox, query)?;
        let session = match &subject {
            Subject::Name(name) => mailbox.holder_of(name)?,
            Subject::Session(id) => Some(id.clone()),
            Subject::Repository(_) => None,
        };
        if session.is_some() && session.as_ref() == own {
            return Err(Failure::no("a session cannot watch itself"));
        }
        if let Some(own) = own {
            proving::prove_watch(&mailbox.for_session(own), &proven_as(&subject))?;
        }
        list.add(context, &mailbox, subject)?;
    }
    if list.subjects.len() > MAX_SUBJECTS {
        return Err(
            Failure::no(format!("at most {MAX_SUBJECTS} sessions can be watched by name or id")).hint("watch @repo")
        );
    }
    Ok(())
}

/// Starts the watches that `queries` name, and returns all that `own` has.
pub fn start(context: &Context, own: &SessionMailbox, queries: &[String]) -> Result<Watchlist> {
    edit(own, |list| extend(context, list, queries, Some(own.session())))
}

/// Ends the watches that `queries` name, or with none all of them, and returns those that are left.
pub fn stop(context: &Context, own: &SessionMailbox, queries: &[String]) -> Result<Watchlist> {
    if queries.is_empty() {
        for id in own.predecessors()?.iter().chain([own.session()]) {
            own.mailbox().for_session(id).lock_watches(LOCK_TIMEOUT)?.write(None)?;
        }
        return Ok(Watchlist::default());
    }
    let mailbox = own.mailbox();
    let session_of = |subject: &Subject| match subject {
        Subject::Name(name) => mailbox.holder_of(name).ok()?,
        Subject::Session(id) => mailbox.destination(id).ok(),
        Subject::Repository(_) => None,
    };
    edit(own, |list| {
        for query in queries {
            // A watched name may have no holder any more, and a watched session no transcript.
            let named = Subject::named(context, mailbox, query).ok().as_ref().and_then(session_of);
            let is_meant = |subject: &mut Subject| {
                subject.to_string().eq_ignore_ascii_case(query) || (named.is_some() && session_of(subject) == named)
            };
            if list.subjects.extract_if(.., is_meant).count() == 0 {
                return Err(Failure::no(format!("{query} is not watched")).hint("list the watches with: ccmail watch"));
            }
        }
        Ok(())
    })
}

/// The part of a watcher that keeps its session's watches.
#[derive(Default)]
pub struct Watches {
    lookout: Lookout,
    not_before: Option<Instant>,
    /// Whether the lookout acts for a sandbox.
    is_unproven: bool,
}

impl Watches {
    pub fn run(&mut self, context: &Context, own: &SessionMailbox, predecessors: &[SessionId]) -> Result<()> {
        inherit(own, predecessors)?;
        let started = Instant::now();
        if own.watches()?.is_none() {
            *self = Watches::default();
            return Ok(());
        }
        if self.not_before.is_some_and(|at| started < at) {
            return Ok(());
        }
        // A command that is changing them must not hold up mail.
        let Ok(file) = own.lock_watches(Duration::ZERO) else { return Ok(()) };
        let mut stored = Stored::read(&file)?;
        let before = stored.clone();
        if stored.unsent.is_none() {
            let context = &proving::context_for_watches(
                context,
                own,
                &Vec::from_iter(stored.list.subjects.iter().map(proven_as)),
            );
            if std::mem::replace(&mut self.is_unproven, context.acts_for_sandbox) != context.acts_for_sandbox {
                self.lookout = Lookout::default();
            }
            let news = self.lookout.look(context, own.mailbox(), &mut stored.list, Some(own.session()))?;
            self.not_before = Some(started + started.elapsed() * REST_PER_WORK);
            if !news.is_empty() {
                let text = notice(&news, &NameBook::read(own.mailbox()));
                // The text is read back from the mailbox after a crash, so it needs a proof of its own.
                if !context.acts_for_sandbox {
                    proving::prove_watch(own, &text)?;
                }
                stored.unsent = Some((MessageId::random(), text));
                stored.told_at = now();
            }
        }
        if stored != before {
            stored.write(&file)?;
        }
        if let Some((key, text)) = stored.unsent.take() {
            tell(&proving::context_for_watches(context, own, std::slice::from_ref(&text)), own, &key, &text)?;
            stored.write(&file)?;
            proving::forget_watch(own, &text);
        }
        Ok(())
    }
}

fn notice(news: &BTreeMap<SessionId, Halt>, names: &NameBook) -> String {
    let limit = (NOTICE_CHARS / news.len()).clamp(80, 1000);
    // The human sees only a notice's first line, so trouble comes first.
    let (done, trouble): (Vec<_>, Vec<_>) = news.iter().partition(|(_, halt)| halt.mark.kind == HaltKind::Done);
    trouble.into_iter().chain(done).map(|(id, halt)| describe(id, halt, names, limit) + "\n").collect()
}

/// One halt on one line, with at most `limit` characters of its detail.
pub fn describe(id: &SessionId, halt: &Halt, names: &NameBook, limit: usize) -> String {
    let remark = halt.remark(limit).map_or(String::new(), |remark| format!(". {remark}"));
    format!("{}: {}{remark}", halt.mark.kind, names.label(id))
}
