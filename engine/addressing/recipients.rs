//! The recipients of one command, with `@all` and `@repo` expanded.

use std::collections::BTreeSet;
use std::path::Path;

use mailbox_core::internal::{Endpoint, Group, Message};

use crate::addressing::address::{self, Purpose};
use crate::addressing::target::Target;
use crate::addressing::{far_sessions, overview};
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::next_step::NextStep;
use crate::repositories::repository::Repository;
use crate::wording::quote;

const MAX_RECIPIENTS: usize = 1000;

/// Whether `query` is a group such as `@all`, on this machine or on another host.
pub fn is_group(query: &str) -> bool {
    Group::typed(far_sessions::host_in(query).map_or(query, |(_, there)| there)).is_some()
}

/// Resolves every query before anything is sent, so that a typo in one query stops the whole send.
pub fn resolve(
    context: &Context,
    queries: &[&str],
    sender: Option<&Endpoint>,
    re: Option<&Message>,
) -> Result<Vec<Target>> {
    let mailbox = context.mailbox()?;
    let destination =
        |id: &Endpoint| mailbox.as_ref().and_then(|mailbox| mailbox.destination(id).ok()).unwrap_or_else(|| id.clone());
    let mut targets: Vec<Target> = Vec::new();
    for &query in queries {
        // A message's header suggests a reply command with the sender's short id. In a reply, that id always means the
        // sender, even if the id also matches another session.
        let asker = re
            .and_then(|re| re.envelope.from.id.as_ref())
            .filter(|asker| asker.short() == query || asker.as_str() == query);
        let found = match (asker, far_sessions::split(context, query)) {
            (Some(asker), _) => Ok(vec![Target::of(asker.clone())]),
            (None, Some((host, there))) => far_sessions::find(context, &host, &there, re.map(Message::id)),
            (None, None) => match Group::typed(query) {
                Some(group) => members(context, group, sender),
                None => address::resolve(context, query, Purpose::Send { sender }).map(|target| vec![target]),
            },
        };
        targets.extend(match re {
            Some(re) if targets.is_empty() && asker.is_none() && !is_group(query) => {
                checked_for_reply(context, query, found, re)?
            }
            _ => found?,
        });
    }
    if targets.len() > 1 {
        let mut seen = std::collections::HashSet::new();
        targets.retain(|target| seen.insert(destination(&target.id)));
    }
    match targets.len() {
        0 => Err(Failure::no(format!("{} matches no reachable session", queries.join(", ")))
            .next("list the sessions with", NextStep::ListRecipients)),
        1..=MAX_RECIPIENTS => Ok(targets),
        _ => Err(Failure::no(format!("a send has at most {MAX_RECIPIENTS} recipients"))),
    }
}

/// The addresses through which `targets` were found, such as `@all` or `@api`.
/// The set stays the same when a group's members change.
pub fn as_addressed(targets: &[Target]) -> BTreeSet<String> {
    let repository = this_repository().map(|repository| repository.common.display().to_string()).unwrap_or_default();
    let address = |target: &Target| match (&target.group, &target.name) {
        (Some(Group::Repo), _) => repository.clone(),
        (Some(group), _) => format!("@{group}"),
        (None, Some(name)) => format!("@{name}"),
        (None, None) => target.id.to_string(),
    };
    targets.iter().map(address).collect()
}

/// Refuses a reply whose recipient matched only by title or directory, and is not the sender of `re`. If the reply's
/// text was not quoted, its first word is taken for SESSION, and may happen to match some session's title.
fn checked_for_reply(context: &Context, query: &str, found: Result<Vec<Target>>, re: &Message) -> Result<Vec<Target>> {
    let (purpose, step) = ("to answer its sender, give the text as one argument", NextStep::reply_to(re.id()));
    let found = found.map_err(|failure| failure.next(purpose, step.clone()))?;
    let Some(target) = found.first().filter(|target| target.far.is_none()) else { return Ok(found) };
    let mailbox = context.create_mailbox()?;

    let is_by_address = target.name.is_some()
        || query.starts_with('@')
        || target.id.as_str().to_ascii_lowercase().starts_with(&query.to_ascii_lowercase());
    if is_by_address || mailbox.is_asker(&target.id, re) {
        return Ok(found);
    }
    Err(Failure::no(format!(
        "{} matches {target} only by its title or directory, and {} is not from there",
        quote(query),
        re.id()
    ))
    .next(purpose, step)
    .hint(format!("to send it there all the same, give its id: {}", target.id.short())))
}

/// The recipient of a reply that gives `--re` and no SESSION: the sender of `re`.
pub fn sender_of(context: &Context, re: &Message, caller: Option<&Endpoint>) -> Result<Endpoint> {
    let (id, mailbox) = (re.id(), context.create_mailbox()?);
    let Some(sender) = &re.envelope.from.id else {
        return Err(Failure::no(format!("{id} has no reply address"))
            .next("name the recipient", NextStep::Send { to: None, re: None }));
    };
    if caller.is_some_and(|caller| mailbox.is_asker(caller, re)) {
        return Err(Failure::no(format!("{id} is your own message")).next(
            "to add to it",
            NextStep::Send { to: Some(re.recipient().short().into_owned()), re: Some(id.clone()) },
        ));
    }
    Ok(sender.clone())
}

/// The repository that `@repo` stands for: the one that contains the current directory.
pub fn this_repository() -> Result<Repository> {
    Repository::around(Path::new(".")).ok_or_else(|| {
        Failure::no("@repo needs a git repository, and this directory is in none")
            .hint("use @all, or name the sessions")
    })
}

/// The sessions on this machine that `@all` or `@repo` stands for.
pub fn members(context: &Context, group: Group, sender: Option<&Endpoint>) -> Result<Vec<Target>> {
    let repository = if group == Group::Repo { Some(this_repository()?) } else { None };
    // Only `@repo` needs the sessions' directories, so only `@repo` pays for reading the transcripts.
    let roster = if repository.is_some() {
        context.roster()
    } else {
        let roster = context.finder.starting_with("");
        context.warn_of_skipped(&roster);
        roster
    };
    let rows =
        overview::rows(context, context.mailbox()?.as_ref(), roster, mailbox_core::internal::heartbeat_deadline())?;
    let belongs = |row: &overview::Row| {
        repository.as_ref().is_none_or(|ours| {
            row.session.as_ref().and_then(|session| session.cwd.as_ref()).is_some_and(|cwd| ours.contains(cwd))
        })
    };
    let members = rows.into_iter().filter(|row| row.is_in_all() && Some(&row.id) != sender && belongs(row));
    Ok(members.map(|row| Target { title: row.title().cloned(), group: Some(group), ..Target::of(row.id) }).collect())
}
