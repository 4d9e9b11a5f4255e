//! `ccmail resume`, `new`, `open`, `rename`, `recover`, `adopt` and `checkpoint`.

use agents::LAUNCHERS;
use agents::claude::care::adopt::IdleSession;
use agents::claude::care::{desktop, recover, rename};
use ccmail::checkpoints::checkpoint_line;
use ccmail::cli::ccmail::{Adopt, Checkpoint, New, Open, Recover, Rename, Resume};
use ccmail::cli::effect;
use ccmail::exit::Exit;
use ccmail::output::{Format, warn};
use ccmail::results::reading::{CheckpointLine, TakenCheckpoint};
use ccmail::results::sessions::{DesktopLink, HeadlessReply, NewSession, PlannedLaunch, RecoverLine, RenameLine};
use engine::addressing::address;
use engine::care::checks::Done;
use engine::care::launch::{self, Launch, LaunchRequest};
use engine::care::{checkpoint, new};
use engine::context::{Context, Effect};
use engine::failure::{Failure, FailureKind, Result};
use mailbox_core::text::one_line;
use serde::Serialize;
use session_core::{Branches, Source};

use crate::ask;

fn done(format: Format, value: &impl Serialize, text: &str) -> Result<Exit> {
    format.print(value, text)?;
    Ok(Exit::Done)
}

fn start(context: &Context, launch: &Launch, effect: Effect, format: Format) -> Result<Exit> {
    if effect == Effect::DryRun {
        let line = launch.command_line();
        return done(
            format,
            &PlannedLaunch { id: launch.session.clone(), agent: launch.agent.to_string(), command: line.clone() },
            &format!("would run: {line}"),
        );
    }
    let turn = launch.run(context)?;
    if let (None, Some(id)) = (&launch.session, &turn.session) {
        format.print(&NewSession { id: id.clone() }, id)?;
    }
    format.print(&HeadlessReply { id: turn.session.clone(), reply: turn.reply.clone() }, &turn.reply)?;
    launch.confirm(context, &turn).map(|()| Exit::Done)
}

pub fn resume(context: &Context, args: &Resume, format: Format) -> Result<Exit> {
    let (session, passed) = args.session_and_arguments().ok_or_else(|| Failure::usage("resume needs a SESSION"))?;
    let request = LaunchRequest { prompt: args.prompt.as_deref(), passed, effect: effect(args.dry_run) };
    start(context, &launch::resume(context, LAUNCHERS, session, request)?, request.effect, format)
}

pub fn new(context: &Context, args: &New, format: Format) -> Result<Exit> {
    let effect = effect(args.dry_run || args.print);
    if args.desktop {
        return follow_link(&desktop::link_to_new(args.prompt.as_deref())?, effect, format);
    }
    let request = LaunchRequest { prompt: args.prompt.as_deref(), passed: &args.arguments, effect };
    let (launch, taken) = new::prepare(context, LAUNCHERS, args.agent, args.name.as_deref(), request)?;
    if let (Effect::Apply, Some(id)) = (effect, &launch.session) {
        format.print(&NewSession { id: id.clone() }, id)?;
    }
    let started = start(context, &launch, effect, format);
    if let (Err(failure), Some(taken)) = (&started, taken)
        && failure.kind == FailureKind::No
        && effect == Effect::Apply
        && let Err(failure) = taken.give_back(context)
    {
        warn(format!("warning: the name was not given back: {}", failure.message));
    }
    started
}

pub fn open(context: &Context, args: &Open, format: Format) -> Result<Exit> {
    follow_link(&desktop::link_to_session(context, &args.session)?, effect(args.print), format)
}

fn follow_link(link: &str, effect: Effect, format: Format) -> Result<Exit> {
    if effect == Effect::DryRun {
        return done(format, &DesktopLink { link: link.to_owned(), handed: false }, link);
    }
    let opener = desktop::open_link(link)?;
    let text = format!("handed to {}, which does not say whether Desktop opened it: {link}", opener.display());
    done(format, &DesktopLink { link: link.to_owned(), handed: true }, &text)
}

pub fn rename(context: &Context, args: &Rename, format: Format) -> Result<Exit> {
    let title = &args.title;
    let (Source { id, path, .. }, outcome) = rename::set_title(context, &args.session, title, effect(args.dry_run))?;
    let text = match outcome {
        Done::Already => format!("{id} has that title already"),
        Done::WouldBe => format!("would append the title {title:?} to {}", path.display()),
        Done::Now => format!("{id} is now {title:?}"),
    };
    done(format, &RenameLine { id, title: title.clone(), changed: outcome == Done::Now }, &text)
}

pub fn recover(context: &Context, args: &Recover, format: Format) -> Result<Exit> {
    let recovery = recover::copy_session(context, &args.session, args.into.as_deref(), effect(args.dry_run))?;
    let what = match recovery.done {
        Done::Already => "already recovered as".to_owned(),
        Done::WouldBe => format!("would copy {} to", recovery.original.path.display()),
        Done::Now => "the original is untouched, and its copy is".to_owned(),
    };
    let (copy, changed) = (recovery.copy.to_string_lossy(), recovery.done == Done::Now);
    let value = RecoverLine {
        id: recovery.original.id.clone(),
        transcript: copy.to_string(),
        cwd: recovery.cwd.clone(),
        changed,
    };
    done(format, &value, &format!("{what} {copy}\nresume it with: {}", recovery.resume_command()))
}

pub fn adopt(context: &Context, args: &Adopt, format: Format) -> Result<Exit> {
    let (idle, effect) = (IdleSession::find(context, &args.session)?, effect(args.dry_run));
    let (id, pid) = (&idle.session.id, idle.process.pid);
    let title = idle.session.title.as_ref().map_or(String::new(), |title| format!(" ({})", one_line(title, 60)));
    if !args.dry_run && !args.allow_foreign_session && !ask::is_possible() {
        return Err(Failure::no("this ends another process, and there is no terminal to ask at")
            .hint("only if your user has said so, add --allow-foreign-session"));
    }
    let launch = idle.launch(context, args.prompt.as_deref(), effect)?;
    if args.dry_run {
        warn(format!("{id}{title} is idle. This would end process {pid}"));
    } else {
        let question =
            format!("End process {pid}, which has {id}{title} open? A prompt that is half typed there is lost.");
        if ask::is_possible() && !args.yes && !ask::confirm(&question)? {
            return Err(Failure::no("nothing was ended"));
        }
        idle.end_client(context)?;
        warn(format!("ended process {pid}"));
    }
    start(context, &launch, effect, format)
}

pub fn checkpoint(context: &Context, args: &Checkpoint, format: Format) -> Result<Exit> {
    let session = checkpoint::session(context, args.session.as_deref())?;
    if !args.allow_foreign_session && checkpoint::is_foreign(context, &session)? {
        let finding = format!(
            "this session never worked in this repository: {}",
            address::row(context, &session, &Branches::default())
        );
        if args.dry_run || !ask::is_possible() || context.may_be_agent() {
            return Err(Failure::no(finding).hint("only if your user has said so, add --allow-foreign-session"));
        }
        if !ask::confirm(&format!("{finding}\nWrite its conversation into this repository's notes?"))? {
            return Err(Failure::no("nothing was written"));
        }
    }
    let (snapshot, outcome) = checkpoint::take(context, &session, effect(args.dry_run))?;
    let verb = match outcome {
        Done::Already => "nothing to do: there is a",
        Done::WouldBe => "would write a",
        Done::Now => "wrote a",
    };
    let line = TakenCheckpoint { checkpoint: CheckpointLine::of(&snapshot), changed: outcome == Done::Now };
    done(format, &line, &format!("{verb} checkpoint {}", checkpoint_line(&snapshot)))
}
