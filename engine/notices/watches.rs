//! A session's standing watches, which send it a notice at each turn end of the sessions that it watches. The watches
//! are a file in the session's spool, which the session's own watcher acts on.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use mailbox_core::MessageId;
use mailbox_core::internal::{Endpoint, SessionMailbox, random_token};
use mailbox_core::time::{now, period};
use session_core::Status;

use crate::activity::rest::Rested;
use crate::activity::status_watcher::StatusWatcher;
use crate::addressing::name_book::NameBook;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::next_step::NextStep;
use crate::notices::subscriptions::tell;
use crate::notices::watchlist::{NewsFinder, Repetition};
use crate::powers::proving;
use crate::turn_end::{TurnEnd, TurnEndKind};
use crate::watch_file::{LOCK_TIMEOUT, Stored, Subject, Watchlist, inherit, proven_as};
use crate::wording::count;

const MAX_SUBJECTS: usize = 200;
/// How many characters one notice quotes from all its sessions together, so that the notice fits in one event.
const NOTICE_CHARS: usize = 2000;
/// After a check, the watcher pauses this many times as long as the check took. This bounds the share of its time that
/// checking takes.
const REST_PER_WORK: u32 = 20;
/// The longest pause between checks. One slow check, such as the first, must not put off the next check for long.
const MAX_REST: Duration = Duration::from_secs(3);
const LAST_WORDS_CHARS: usize = 1000;

/// As [`proven_as`], for a watch that fires once: the string that identifies the watch in a proof.
fn proven_once_as(subject: &Subject) -> Option<String> {
    if let Subject::Session(id) = subject { Some(id.to_string()) } else { None }
}

fn edit(own: &SessionMailbox, change: impl FnOnce(&mut Watchlist) -> Result<()>) -> Result<Watchlist> {
    for old in own.forwards().own_ids().iter().skip(1) {
        inherit(own, old)?;
    }
    let file = own.notes().lock_watches(LOCK_TIMEOUT)?;
    let mut stored = Stored::read(&file)?;
    change(&mut stored.list)?;
    stored.write(&file)?;
    Ok(stored.list)
}

/// Adds the subjects that `queries` name to `list`. After an error, `list` may be half changed and must be discarded.
pub fn extend(context: &Context, list: &mut Watchlist, queries: &[String], own: Option<&Endpoint>) -> Result<()> {
    let (context, mailbox, mut subjects) = (&context.for_many_sessions(), context.create_mailbox()?, Vec::new());
    for query in queries {
        let subject = Subject::named(context, &mailbox, query)?;
        let session = match &subject {
            Subject::Name(_) if subject.is_far() => None,
            Subject::Name(watched) => mailbox.holder_of(&watched.name)?,
            Subject::Session(id) => Some(id.clone()),
            Subject::Repository(_) => None,
        };
        if session.is_some() && session.as_ref() == own {
            return Err(Failure::no("a session cannot watch itself"));
        }
        if let Some(own) = own {
            proving::prove_watch(&mailbox.for_session(own), &proven_as(&subject))?;
        }
        subjects.push(subject);
    }
    list.add(context, &mailbox, subjects)?;
    if list.subjects.len() > MAX_SUBJECTS {
        return Err(
            Failure::no(format!("at most {MAX_SUBJECTS} sessions can be watched by name or id")).hint("watch @repo")
        );
    }
    Ok(())
}

/// Starts the watches that `queries` name, and returns all the watches of `own`.
pub fn start(context: &Context, own: &SessionMailbox, queries: &[String]) -> Result<Watchlist> {
    edit(own, |list| extend(context, list, queries, Some(own.session())))
}

/// Ends the watches that `queries` name, or every watch if `queries` is empty. Returns the watches that remain.
pub fn stop(context: &Context, own: &SessionMailbox, queries: &[String]) -> Result<Watchlist> {
    if queries.is_empty() {
        for under in own.forwards().own_ids().iter().rev() {
            under.notes().lock_watches(LOCK_TIMEOUT)?.write(None)?;
        }
        return Ok(Watchlist::default());
    }
    let (context, mailbox) = (&context.for_many_sessions(), own.mailbox());
    let session_of = |subject: &Subject| match subject {
        Subject::Name(_) if subject.is_far() => None,
        Subject::Name(watched) => mailbox.holder_of(&watched.name).ok()?,
        Subject::Session(id) => mailbox.destination(id).ok(),
        Subject::Repository(_) => None,
    };
    edit(own, |list| {
        for query in queries {
            // The lookup may fail, since a watched name may have lost its holder, and a watched session its transcript.
            let named = Subject::named(context, mailbox, query).ok().as_ref().and_then(session_of);
            let is_meant = |subject: &mut Subject| {
                subject.to_string().eq_ignore_ascii_case(query) || (named.is_some() && session_of(subject) == named)
            };
            if list.subjects.extract_if(.., is_meant).count() == 0 {
                return Err(
                    Failure::no(format!("{query} is not watched")).next("list the watches with", NextStep::ListWatches)
                );
            }
        }
        let members = list.members(context, mailbox, Some(own.session()))?;
        list.marks.retain(|id, _| mailbox.destination(id).is_ok_and(|now| members.contains(&now)));
        Ok(())
    })
}

/// The part of a watcher that runs the session's watches, both standing watches and watches that fire once.
#[derive(Default)]
pub struct Watches {
    status_watcher: Option<StatusWatcher>,
    standing: NewsFinder,
    once: BTreeMap<MessageId, (Watchlist, NewsFinder)>,
    not_before: Option<Instant>,
}

impl Watches {
    /// Adds the watch that subscription `id` asks for, which fires once.
    pub fn add_once(&mut self, id: MessageId, list: Watchlist) {
        self.once.entry(id).or_insert_with(|| (list, NewsFinder::new(Repetition::Once)));
    }

    /// Sends the news that was being held for the next check, since the watcher is stopping and will not check again.
    pub fn finish(&mut self, context: &Context, own: &SessionMailbox) -> Result<()> {
        self.not_before = None;
        if self.standing.holds_news() { self.run(context, own) } else { Ok(()) }
    }

    pub fn run(&mut self, context: &Context, own: &SessionMailbox) -> Result<()> {
        let started = Instant::now();
        if self.once.is_empty() && own.notes().watches()?.is_none() {
            *self = Watches::default();
            return Ok(());
        }
        if self.not_before.is_some_and(|at| started < at) {
            return Ok(());
        }
        // Do not wait for the lock, because a command that is changing the watches must not hold up mail.
        let Ok(file) = own.notes().lock_watches(Duration::ZERO) else { return Ok(()) };
        // If the file is damaged, report the error only at the end, so that the watches that fire once still run.
        let read = Stored::read(&file);
        let mut stored = read.clone().unwrap_or_default();
        let before = stored.clone();
        if stored.unsent.is_none() {
            self.look(context, own, &mut stored)?;
            self.not_before = Some(started + period((started.elapsed() * REST_PER_WORK).min(MAX_REST)));
        }
        if stored != before {
            stored.write(&file)?;
        }
        if let Some((key, text)) = stored.unsent.take() {
            tell(&proving::context_for_watches(context, own, std::slice::from_ref(&text)), own, key.as_str(), &text)?;
            stored.write(&file)?;
            proving::forget_watch(own, &text);
        }
        read.map(drop)
    }

    /// Checks the watched sessions. Sends the notices of watches that fire once, and leaves the notice of the standing
    /// watches in `stored`.
    fn look(&mut self, context: &Context, own: &SessionMailbox, stored: &mut Stored) -> Result<()> {
        let mailbox = own.mailbox();
        let of_once = |list: &Watchlist| Vec::from_iter(list.subjects.iter().filter_map(proven_once_as));
        // The check acts for a sandbox if any watch on a far session lacks a proof. Local watches do not count here,
        // because the difference matters only to calls to other hosts.
        let far_once = self.once.values().flat_map(|(list, _)| &list.subjects).filter(|subject| subject.is_far());
        let far = stored.list.subjects.iter().filter(|subject| subject.is_far()).map(proven_as);
        let asking =
            proving::context_for_watches(context, own, &Vec::from_iter(far.chain(far_once.filter_map(proven_once_as))));
        self.status_watcher
            .take_if(|status_watcher| status_watcher.context().acts_for_sandbox != asking.acts_for_sandbox);
        let status_watcher = self.status_watcher.get_or_insert_with(|| StatusWatcher::new(&asking));

        let mut ids = self.standing.sessions(status_watcher, mailbox, &stored.list, Some(own.session()))?;
        for (list, finder) in self.once.values_mut() {
            ids.extend(finder.sessions(status_watcher, mailbox, list, None)?);
        }
        status_watcher.look(mailbox, &ids)?;

        let mut fired = Vec::new();
        for (id, (list, finder)) in &mut self.once {
            let rested = finder.take_news(status_watcher, mailbox, list).into_iter().next();
            if let Some(rested) = rested {
                fired.push((id.clone(), of_once(list), rested));
            }
        }
        for (id, subjects, rested) in fired {
            // If sending the notice fails, the subscription is still on disk, and adds the watch again.
            self.once.remove(&id);
            let text = notice_of_rest(&rested, &NameBook::read(mailbox));
            tell(&proving::context_for_watches(context, own, &subjects), own, id.as_str(), &text)?;
            own.subscriptions().end(&id)?;
        }
        let news = self.standing.take_news(status_watcher, mailbox, &mut stored.list);
        if !news.is_empty() {
            let text = notice(&news, &NameBook::read(mailbox));
            let standing = Vec::from_iter(stored.list.subjects.iter().map(proven_as));
            // The notice's text needs its own proof, because after a crash the text is read back from the mailbox,
            // which a sandbox can write.
            if !proving::context_for_watches(context, own, &standing).acts_for_sandbox {
                proving::prove_watch(own, &text)?;
            }
            stored.unsent = Some((random_token(), text));
            stored.told_at = now();
        }
        Ok(())
    }
}

fn notice(news: &[Rested], names: &NameBook) -> String {
    let limit = (NOTICE_CHARS / news.len()).clamp(80, LAST_WORDS_CHARS);
    let turn_ends = news.iter().filter_map(|rested| Some((&rested.id, rested.turn_end.as_ref()?)));
    // The human sees only a notice's first line, so sessions in trouble come first.
    let (done, trouble): (Vec<_>, Vec<_>) =
        turn_ends.partition(|(_, turn_end)| turn_end.mark.kind == TurnEndKind::Done && !turn_end.interrupted);
    trouble.into_iter().chain(done).map(|(id, turn_end)| describe(id, turn_end, names, limit) + "\n").collect()
}

fn notice_of_rest(Rested { id, status, unshown, turn_end }: &Rested, names: &NameBook) -> String {
    let state = if *status == Status::Waiting { "waiting for its human".to_owned() } else { status.to_string() };
    let mut text = format!("Session {} is {state}", names.label(id));
    if *unshown > 0 && *status != Status::Waiting {
        let messages = count(*unshown, "message");
        text += &format!(", and has not been shown {messages}. See why with: ccmail log {}", id.short());
    }
    let remark = turn_end.as_ref().and_then(|turn_end| turn_end.remark(LAST_WORDS_CHARS));
    remark.map_or(format!("{text}."), |remark| format!("{text}. {remark}"))
}

/// Describes a turn end on one line, with at most `limit` characters of the turn end's detail.
pub fn describe(id: &Endpoint, turn_end: &TurnEnd, names: &NameBook, limit: usize) -> String {
    let remark = turn_end.remark(limit).map_or(String::new(), |remark| format!(". {remark}"));
    format!("{}: {}{remark}", turn_end.word(), names.label(id))
}
