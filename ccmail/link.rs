//! `ccmail link`: listing, adding, removing and running the links to other hosts.

use std::os::unix::process::CommandExt;

use ccmail::cli::link::{Add, LinkArgs, LinkCommand};
use ccmail::exit::Exit;
use ccmail::output::{Format, Out, Tint, warn};
use ccmail::results::machine::{AllowLine, JoinLine, LinkLine, RemovalLine};
use engine::context::Context;
use engine::failure::{Failure, Result};
use engine::hosts::invite::Invite;
use engine::hosts::process;
use engine::hosts::settings::{Level, raise_command};
use engine::hosts::status::{self, LinkStatus};
use engine::observer::Warning;
use engine::wording::{count, rfc3339};
use links::adding::{self, Addition};
use links::dialler::{self, Lifetime};
use links::manage::{self, Removal};
use links::serving::{self, Terms};
use mailbox_core::internal::Host;
use mailbox_core::time::{brief, since};

pub fn run(context: &Context, args: &LinkArgs, format: Format) -> Result<Exit> {
    match &args.command {
        None => list(context, format),
        Some(LinkCommand::Add(args)) => add(context, args, format),
        Some(LinkCommand::Hub(_)) => {
            let program = links::line::nats_program()?;
            Err(Failure::at(&program)(std::process::Command::new(&program).args(std::env::args_os().skip(1)).exec()))
        }
        Some(LinkCommand::Join { invite, allow }) => join(context, Invite::read(invite)?, *allow, format),
        Some(LinkCommand::Allow { host, level, sandboxed: true }) => {
            manage::allow_sandboxed(context, host, *level)?;
            Ok(format.print(
                &AllowLine { host: host.clone(), allow: None, sandboxed: Some(*level) },
                format!("sandboxed sessions may {level} on {host}"),
            )?)
        }
        Some(LinkCommand::Allow { host, level, sandboxed: false }) => {
            manage::allow(context, host, *level)?;
            Ok(format.print(
                &AllowLine { host: host.clone(), allow: Some(*level), sandboxed: None },
                format!("{host} may {level}"),
            )?)
        }
        Some(LinkCommand::Remove { host }) => remove(context, host, format),
        Some(LinkCommand::Run { on_demand }) => {
            if *on_demand {
                ccmail::trace::start(context, "link");
            }
            dialler::run(context, if *on_demand { Lifetime::OnDemand } else { Lifetime::Foreground })
        }
        Some(LinkCommand::Serve { peer, allow }) => {
            serving::serve(context, &Terms { peer: peer.clone(), allow: *allow })
        }
    }
    .map(|()| Exit::Done)
}

fn state(link: &LinkStatus) -> &'static str {
    if link.is_up { "up" } else { "down" }
}

fn link_line(link: &LinkStatus) -> LinkLine {
    LinkLine {
        host: link.host.clone(),
        carrier: link.carrier,
        state: state(link),
        since: link.since.map(rfc3339),
        error: link.error.as_ref().map(|error| error.message.clone()),
        waiting: link.waiting,
        allow: link.allow,
        sandboxed: link.sandboxed,
    }
}

fn list(context: &Context, format: Format) -> Result<()> {
    let (links, mut out) = (status::survey(context, None)?, Out::default());
    if let Some(failure) = status::hub_fault(context) {
        context.warn(Warning::Recovered(failure));
    }
    if format.is_json() {
        return Ok(links.iter().try_for_each(|link| out.json(&link_line(link)))?);
    }
    let Some(width) = links.iter().map(|link| link.host.as_str().len().max(4)).max() else {
        warn("no links. Make one with: ccmail link add HOST, or ccmail link join INVITE");
        return Ok(());
    };
    out.tinted(Tint::Dim, &format!("{:width$}  CARRIER  STATE  SINCE  WAITING  ALLOW", "HOST"), "")?;
    for link @ LinkStatus { host, carrier, waiting, allow, .. } in &links {
        let age = link.since.map_or_else(|| "-".to_owned(), |at| brief(since(at)));
        out.line(format!("{:width$}  {carrier:7}  {:5}  {age:5}  {waiting:<7}  {allow}", host.as_str(), state(link)))?;
        if let Some(error) = &link.error {
            out.line(format!("  {}", error.message))?;
            if let Some(fix) = context.advice(error).first() {
                out.line(format!("  fix: {fix}"))?;
            }
        }
        if link.sandboxed > Level::Reply {
            out.line(format!("  sandboxed sessions may {} there", link.sandboxed))?;
        } else if link.held_here > 0 {
            out.line(format!("  a sandbox's mail to it is held. To let it out: {}", raise_command(host, Level::Send)))?;
        }
        if link.has_held_mail {
            out.line(format!("  its mail is held. To let it in: ccmail link allow {host} send"))?;
        }
    }
    Ok(())
}

fn add(context: &Context, args: &Add, format: Format) -> Result<()> {
    let addition = Addition {
        destination: &args.host,
        name: args.name.clone(),
        allow: args.allow,
        program: args.program.as_deref(),
        command: &args.command,
    };
    let (host, name) = adding::add(context, &addition)?;
    for link in status::survey(context, Some(&host))? {
        let text = format!(
            "linked to {host}, which calls this machine {name} and may {} here. See its sessions: ccsend --list --hosts",
            link.allow
        );
        format.print(&link_line(&link), text)?;
        if link.sandboxed == Level::Reply {
            warn(format!(
                "note: sandboxed sessions may only reply there. To let them send: {}",
                raise_command(&host, Level::Send)
            ));
        }
    }
    Ok(())
}

fn join(context: &Context, invite: Invite, allow: Option<Level>, format: Format) -> Result<()> {
    let name = invite.host.clone();
    let hosts = manage::join(context, invite, allow)?;
    process::start_for_command(context, &context.create_mailbox()?);
    warn("note: sandboxed sessions may only reply there. To let them send: ccmail link allow HOST send --sandboxed");
    let text = format!("joined as {name}, with {}. See them with: ccmail link", count(hosts.len(), "other host"));
    Ok(format.print(&JoinLine { name, hosts }, text)?)
}

fn remove(context: &Context, host: &Host, format: Format) -> Result<()> {
    let (text, waiting) = match manage::remove(context, host)? {
        Removal::Hub { waiting } => ("left the hub".to_owned(), waiting),
        Removal::Link { waiting, is_barred: false } => (format!("{host} is no longer a link"), Some(waiting)),
        Removal::Link { waiting, is_barred: true } => {
            (format!("{host} is no longer a link. To undo that: ccmail link allow {host} LEVEL"), Some(waiting))
        }
    };
    if let Some(waiting @ 1..) = waiting {
        let mail = count(waiting, "message");
        warn(format!("note: {mail} may still be unseen, and will be kept until the link is back. See: ccmail doctor"));
    }
    Ok(format.print(&RemovalLine { host: host.clone(), waiting }, text)?)
}
