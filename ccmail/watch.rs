//! `ccmail wait` and `ccmail watch`.

use std::time::{Duration, Instant};

use ccmail::cli::ccmail::{Wait, Watch};
use ccmail::exit::Exit;
use ccmail::output::{Format, Out, local, warn};
use ccmail::results::sessions::{EventLine, RestLine, WatchingLine};
use engine::activity::rest::{self, Quorum, Rested};
use engine::activity::status_watcher::StatusWatcher;
use engine::addressing::actor::Actor;
use engine::addressing::name_book::NameBook;
use engine::addressing::reach;
use engine::context::Context;
use engine::failure::{Failure, Result};
use engine::notices::watches;
use engine::notices::watchlist::NewsFinder;
use engine::platform::reader_gone;
use engine::reachability::Reach;
use engine::turn_end::{TurnEnd, TurnEndKind};
use engine::watch_file::Watchlist;
use engine::wording::{count, rfc3339};
use mailbox_core::internal::heartbeat_deadline;
use mailbox_core::time::now;

const LOOK_INTERVAL: Duration = Duration::from_millis(250);
const DETAIL_CHARS: usize = 300;

pub fn wait(context: &Context, args: &Wait, format: Format) -> Result<Exit> {
    let (names, is_single) = (NameBook::find(context), args.sessions.len() == 1);
    let report = |Rested { id, status, unshown, turn_end }: &Rested| {
        let who = if is_single { "it".to_owned() } else { names.label(id) };
        if *unshown > 0 {
            warn(format!("note: {who} has not been shown {}", count(*unshown, "message")));
        }
        let (event, error) =
            turn_end.as_ref().map_or((None, None), |turn_end| (Some(turn_end.mark.kind), turn_end.error.as_ref()));
        let text = match turn_end {
            Some(turn_end) if !is_single => watches::describe(id, turn_end, &names, DETAIL_CHARS),
            _ => status.to_string(),
        };
        // For one session, standard output holds only its status, so a failed or interrupted turn is described on
        // standard error.
        let is_trouble = |turn_end: &&TurnEnd| turn_end.mark.kind == TurnEndKind::Failed || turn_end.interrupted;
        if let Some(turn_end) = turn_end.as_ref().filter(is_trouble)
            && is_single
            && !format.is_json()
        {
            warn(watches::describe(id, turn_end, &names, DETAIL_CHARS));
        }
        let detail = turn_end.as_ref().map(|turn_end| &turn_end.detail);
        let line = RestLine {
            id: id.located().1,
            status: *status,
            unshown: *unshown,
            names: names.of(id),
            event,
            detail: detail.cloned(),
            error: error.cloned(),
            interrupted: turn_end.as_ref().is_some_and(|turn_end| turn_end.interrupted),
            host: id.located().0,
        };
        Ok(format.print(&line, text)?)
    };
    let quorum = if args.any { Quorum::Any } else { Quorum::All };
    rest::wait(context, &args.sessions, quorum, args.timeout, report).map(|()| Exit::Done)
}

pub fn watch(context: &Context, args: &Watch, format: Format) -> Result<Exit> {
    let Some(actor) = Actor::find(context, args.actor.as_ref())? else { return print_events(context, args, format) };
    let own = context.create_mailbox()?.for_session(&actor.id);
    let change = if args.stop { watches::stop } else { watches::start };
    let subjects: Vec<String> =
        change(context, &own, &args.sessions)?.subjects.iter().map(ToString::to_string).collect();
    let text = if subjects.is_empty() {
        "nothing is watched".to_owned()
    } else {
        format!("watching {}: a notice comes each time one finishes, blocks, fails or stops", subjects.join(", "))
    };
    format.print(&WatchingLine { id: actor.id.clone(), watching: subjects.clone() }, text)?;
    if !subjects.is_empty() && reach::reach(context, &own, heartbeat_deadline())?.0 == Reach::None {
        warn("warning: no notice can come until you have a watcher");
        warn(format!("  {}", reach::arming(context, actor.session.map(|caller| caller.agent), &actor.id)));
    }
    Ok(Exit::Done)
}

fn print_events(context: &Context, args: &Watch, format: Format) -> Result<Exit> {
    if args.stop || args.sessions.is_empty() {
        return Err(Failure::usage("a plain shell has no standing watches")
            .hint("print events with: ccmail watch SESSION. For a session's own watches, add --as ID"));
    }
    let (mailbox, mut list, mut status_watcher) =
        (context.create_mailbox()?, Watchlist::default(), StatusWatcher::new(context));
    watches::extend(context, &mut list, &args.sessions, None)?;
    warn(format!("watching {}, until interrupted", args.sessions.join(", ")));
    let (mut out, mut finder) = (Out::default(), NewsFinder::default());
    loop {
        let started = Instant::now();
        let ids = finder.sessions(&mut status_watcher, &mailbox, &list, None)?;
        status_watcher.look(&mailbox, &ids)?;
        let news = finder.take_news(&mut status_watcher, &mailbox, &mut list);
        let names = if news.is_empty() { NameBook::default() } else { NameBook::read(&mailbox) };
        for (id, turn_end) in news.into_iter().filter_map(|rested| Some((rested.id, rested.turn_end?))) {
            match format {
                Format::Json => out.json(&EventLine {
                    id: id.located().1,
                    names: names.of(&id),
                    event: turn_end.mark.kind,
                    detail: turn_end.detail,
                    interrupted: turn_end.interrupted,
                    time: rfc3339(now()),
                    host: id.located().0,
                }),
                Format::Text => out.line(format!(
                    "{}  {}",
                    local(now(), "%H:%M:%S"),
                    watches::describe(&id, &turn_end, &names, DETAIL_CHARS)
                )),
            }?;
        }
        out.flush()?;
        if reader_gone((started.elapsed() * 10).clamp(LOOK_INTERVAL, 20 * LOOK_INTERVAL)) {
            return Ok(Exit::Done);
        }
    }
}
