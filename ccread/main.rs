//! `ccread`: list agent sessions, and read what they said.

mod doing;
mod edits;
mod far;
mod follow;
mod list;
mod origin;
mod pager;
mod read;
mod render;
mod search;
mod selection;
mod when;

use std::process::ExitCode;

use ccmail::cli::ccread::ReadArgs;
use ccmail::exit::{Exit, finish};
use engine::addressing::far_sessions;
use engine::failure::{Failure, Result};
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
        (ReadArgs { session: Some(query), doing: true, .. }, None) => doing::one(&context, args, query),
        (ReadArgs { session: Some(query), doing: false, .. }, _) => match far_sessions::split(&context, query) {
            Some((host, there)) if !args.here => far::run(&context, args, &host, there, since),
            _ => read::run(&context, args, query, since),
        },
        (ReadArgs { commit: Some(revision), .. }, _) => origin::commit(&context, args, revision, filter),
        (ReadArgs { pr: Some(number), .. }, _) => origin::pull_request(&context, args, number, filter),
        (ReadArgs { file: Some(file), .. }, _) => edits::file(&context, args, file, filter),
        (ReadArgs { overlap: true, .. }, _) => edits::overlap(&context, args, filter),
        (ReadArgs { all: true, .. } | ReadArgs { here: true, doing: false, .. }, Some(pattern)) => {
            search::run(&context, args, &pattern, filter)
        }
        (ReadArgs { doing: true, .. }, Some(_)) => Err(Failure::usage("--doing takes no --grep")),
        (_, Some(_)) => Err(Failure::usage("--grep needs a SESSION, --here or --all")),
        (ReadArgs { doing: true, .. }, None) => doing::all(&context, args, filter),
        (ReadArgs { last: Some(_), .. } | ReadArgs { tools: true, .. }, None) => {
            Err(Failure::usage("--last and --tools need a SESSION, or --all --grep REGEX"))
        }
        _ => list::run(&context, args, &sessions(&context, filter), since),
    }
}
