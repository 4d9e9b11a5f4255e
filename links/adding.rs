//! `ccmail link add`: finding a command that reaches `ccmail` on a far host, and saving that command as a link.

use std::path::Path;

use engine::context::Context;
use engine::failure::{Failure, Result};
use engine::hosts::settings::{Carrier, IF_CLONED, Level, Link, LinkSettings, parse_host};
use engine::wording::quote;
use mailbox_core::internal::{Host, MachineId};

use crate::line::{ConnectionFault, Route};
use crate::records::Record;

const SSH: [&str; 7] = ["ssh", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10", "--"];
/// Runs `ccmail link serve` with the usual install folders added to `PATH`, since a non-login shell often lacks them.
const SEARCH: &str =
    r#"PATH="$PATH:$HOME/.local/bin:$HOME/.cargo/bin:/usr/local/bin:/opt/homebrew/bin"; exec ccmail link serve"#;

pub struct Addition<'a> {
    /// The far host in the form that `ssh` takes, such as `devbox` or `me@devbox`.
    pub destination: &'a str,
    /// The name that the far host is to use for this machine.
    pub name: Option<Host>,
    pub allow: Option<Level>,
    pub program: Option<&'a str>,
    /// The command that reaches the far host. Empty means `ssh`.
    pub command: &'a [String],
}

/// Saves the link if the far host answers. Returns the far host's name, and the far host's name for this machine.
pub fn add(context: &Context, addition: &Addition<'_>) -> Result<(Host, Host)> {
    let host = parse_host(addition.destination.rsplit('@').next().unwrap_or_default()).map_err(|why| {
        Failure::usage(why).hint("name the link yourself: ccmail link add NAME -- ssh -o BatchMode=yes DESTINATION")
    })?;
    let (settings, name) = (LinkSettings::of(context), addition.name.clone().map_or_else(own_name, Ok)?);
    let known = settings.link(&host)?;
    if known.as_ref().is_some_and(|link| !matches!(link.carrier, Carrier::Command { .. })) {
        return Err(Failure::no(format!("{host} is a link already, which carries mail both ways"))
            .hint(format!("give this one another name, or first run: ccmail link remove {host}")));
    }
    let (command, machine, called) = find_command(context, addition, &name)
        .map_err(|failure| Failure { message: format!("cannot link to {host}: {}", failure.message), ..failure })?;
    let is_twin = |link: &Link| matches!(&link.carrier, Carrier::Command { machine: same, name: alike, .. } if *same == machine && *alike == name);
    let mut others = settings.all().into_iter().filter(|(other, _)| *other != host);
    if let Some((twin, _)) = others.find(|(_, link)| link.as_ref().is_ok_and(is_twin)) {
        return Err(Failure::no(format!("{host} is the host that is linked as {twin}"))
            .hint(format!("to rename it, first run: ccmail link remove {twin}"))
            .hint(IF_CLONED));
    }
    settings.set(
        &host,
        Some(&Link::replacing(known.as_ref(), Carrier::Command { command, name, machine }, addition.allow)),
    )?;
    Ok((host, called))
}

fn own_name() -> Result<Host> {
    let name = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    parse_host(name.split('.').next().unwrap_or_default())
        .map_err(|why| Failure::no(format!("this machine's name will not do: {why}")).hint("give one with --as NAME"))
}

/// Returns the first command that the far host answers, the far host's machine id, and the far host's name for this
/// machine.
fn find_command(context: &Context, addition: &Addition<'_>, name: &Host) -> Result<(Vec<String>, MachineId, Host)> {
    let mut start = addition.command.to_vec();
    if start.is_empty() {
        start.extend(SSH.into_iter().chain([addition.destination]).map(str::to_owned));
    }
    // Make a relative path absolute, because the link's process runs the command from the home folder.
    if start[0].contains('/') {
        start[0] = std::path::absolute(&start[0])?.to_string_lossy().into_owned();
    }
    // `ssh` passes its arguments to a shell, so they need quoting. Most other commands run their arguments unchanged.
    let is_ssh = start.iter().any(|word| Path::new(word).file_name().is_some_and(|name| name == "ssh"));
    let protect = |word: &str| match word.strip_prefix("~/") {
        _ if !is_ssh => word.to_owned(),
        Some(rest) => format!("~/{}", quote(rest)),
        None => quote(word).into_owned(),
    };
    let named = [addition.program.unwrap_or("ccmail"), "link", "serve"];
    let mut missing = None;
    for ending in std::iter::once(named).chain(addition.program.is_none().then_some(["sh", "-c", SEARCH])) {
        let command = [&start[..], &ending.map(protect)].concat();
        match (Route::Command { command: command.clone(), name: name.clone() }).try_out(context) {
            Ok(Record::Ready { machine, called }) => return Ok((command, machine, called)),
            Ok(_) => break,
            Err(ConnectionFault::NoProgram(failure)) => missing = missing.or(Some(failure)),
            Err(cause) => return Err(cause.into_failure()),
        }
    }
    Err(missing.unwrap_or_else(|| Failure::no("its answer is not that of ccmail link serve")))
}
