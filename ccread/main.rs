//! `ccread`: list agent sessions, and read what they said.

mod bookmark;
mod list;
mod provenance;
mod read;
mod render;
mod search;
mod when;

use std::path::Path;
use std::process::ExitCode;

use ccmail::cli::ccread::Args;
use ccmail::failure::{Exit, Failure, Result, finish};
use ccmail::repository::Repository;
use ccmail::world::{World, warn_skipped};
use clap::Parser;
use session_core::{Millis, Session};

fn main() -> ExitCode {
    finish("ccread", run(&Args::parse()))
}

fn run(args: &Args) -> Result<Exit> {
    let mut world = World::from_env();
    world.machine.agent = args.agent;
    if let Some(root) = &args.root {
        world.machine.root = Some(std::path::absolute(root).map_err(Failure::at(root))?);
    }
    if let Some(root) = world.machine.root.as_ref().filter(|root| !root.is_dir()) {
        return Err(Failure::no(format!("{} is not a folder", root.display()))
            .hint("--root and CCREAD_ROOT name a projects folder, such as ~/.claude/projects"));
    }
    let since = args.since.as_deref().map(|text| when::parse(text, None)).transpose()?;
    match args {
        Args { session: Some(query), .. } => read::run(&world, args, query, since),
        Args { commit: Some(sha), .. } => provenance::commit(&world, args, sha, since),
        Args { pr: Some(number), .. } => provenance::pull_request(&world, args, number, since),
        Args { all: true, grep: Some(pattern), .. } => {
            search::run(args, &world, &search::compile(pattern, args.fixed)?, since)
        }
        Args { grep: Some(_), .. } => Err(Failure::usage("--grep needs a SESSION, or --all")),
        Args { doing: true, .. } => list::doing(args, &sessions(&world, args, since)),
        _ => list::run(&world, args, &sessions(&world, args, since)),
    }
}

/// The sessions that the filters leave, most recently active first.
fn sessions(world: &World, args: &Args, since: Option<Millis>) -> Vec<Session> {
    let roster = world.roster();
    warn_skipped(&roster);
    let (here, repository) =
        (std::env::current_dir().unwrap_or_default(), args.here.then(|| Repository::around(Path::new("."))).flatten());
    let is_here =
        |cwd: &Path| repository.as_ref().map_or(cwd.starts_with(&here), |repository| repository.contains(cwd));
    let mut sessions = roster.sessions;
    sessions
        .retain(|session| session.last_active >= since && (!args.here || session.cwd.as_deref().is_some_and(is_here)));
    sessions
}
