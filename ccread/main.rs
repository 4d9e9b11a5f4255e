//! `ccread`: list agent sessions, and read what they said.

mod edits;
mod far;
mod list;
mod origin;
mod read;
mod render;
mod search;
mod selection;
mod when;

use std::process::ExitCode;

use ccmail::cli::ccread::ReadArgs;
use ccmail::exit::{Exit, finish};
use engine::failure::{Failure, Result};
use engine::links::far_sessions;
use engine::reading::search::{SessionFilter, sessions};

fn main() -> ExitCode {
    finish("ccread", run(&ccmail::cli::parse("ccread")))
}

fn run(args: &ReadArgs) -> Result<Exit> {
    let mut context = ccmail::context("ccread");
    context.finder.only = args.agent;
    if let Some(root) = &args.root {
        context.finder.machine.root = Some(std::path::absolute(root).map_err(Failure::at(root))?);
    }
    if let Some(root) = context.machine().root.as_ref().filter(|root| !root.is_dir()) {
        return Err(Failure::no(format!("{} is not a folder", root.display()))
            .hint("--root and CCREAD_ROOT name a projects folder, such as ~/.claude/projects"));
    }
    let since = args.since.as_deref().map(|text| when::parse(text, None)).transpose()?;
    let filter = SessionFilter { since, here: args.here };
    match (args, search::pattern(args)?) {
        (ReadArgs { session: Some(query), .. }, _) => match far_sessions::split(&context, query).filter(|_| !args.here)
        {
            Some((host, there)) => far::run(&context, args, &host, there, since),
            None => read::run(&context, args, query, since),
        },
        (ReadArgs { commit: Some(sha), .. }, _) => origin::commit(&context, args, sha, filter),
        (ReadArgs { pr: Some(number), .. }, _) => origin::pull_request(&context, args, number, filter),
        (ReadArgs { file: Some(file), .. }, _) => edits::file(&context, args, file, filter),
        (ReadArgs { overlap: true, .. }, _) => edits::overlap(&context, args, filter),
        (ReadArgs { all: true, .. } | ReadArgs { here: true, doing: false, .. }, Some(pattern)) => {
            search::run(&context, args, &pattern, filter)
        }
        (_, Some(_)) => Err(Failure::usage("--grep needs a SESSION, --here or --all")),
        (ReadArgs { doing: true, .. }, None) => list::doing(&context, args, &sessions(&context, filter)),
        _ => list::run(&context, args, &sessions(&context, filter), &list::far_rows(&context, args, since)?),
    }
}
