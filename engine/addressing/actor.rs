//! Which session a command acts as: the caller, or the session that `--as` names.

use std::str::FromStr;

use mailbox_core::internal::{Endpoint, Name};
use session_core::Caller;

use crate::addressing::address::{Purpose, by_full_id, by_prefix, resolve_here};
use crate::addressing::target::{parse_name, refuse_link_id};
use crate::context::{Context, address_of};
use crate::failure::Result;
use crate::powers::person::{is_persons_name, require_person};

/// The identity that a command line claims, as with `--as`.
#[derive(Clone, Debug)]
pub enum Claim {
    /// A session's id, or a prefix of one. A word that matches no session becomes a new address for a script.
    Address(Endpoint),
    /// As `Address`, but a word that is no full id and is a held name stands for the name's holder.
    AddressOrName(Endpoint),
    Name(Name),
}

impl FromStr for Claim {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Claim, String> {
        if text.starts_with('@') {
            parse_name(text).map(Claim::Name).map_err(|failure| failure.message)
        } else {
            text.parse().map(Claim::AddressOrName).map_err(|error: mailbox_core::Error| error.to_string())
        }
    }
}

impl std::fmt::Display for Claim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Claim::Address(id) | Claim::AddressOrName(id) => write!(f, "{id}"),
            Claim::Name(name) => write!(f, "@{name}"),
        }
    }
}

impl Claim {
    fn address(&self, context: &Context) -> Result<Endpoint> {
        let word = match self {
            Claim::Name(_) => return Ok(resolve_here(context, &self.to_string(), Purpose::Send { sender: None })?.id),
            Claim::Address(word) | Claim::AddressOrName(word) => word,
        };
        refuse_link_id(word.as_str())?;
        let mailbox = context.mailbox()?;
        if word.is_person() || mailbox.as_ref().is_some_and(|mailbox| mailbox.for_session(word).is_known()) {
            return Ok(word.clone());
        }
        let mut id = by_full_id(context, None, word.as_str(), Purpose::TakeOver)?;
        if let (None, Claim::AddressOrName(_), Some(mailbox), Ok(name)) =
            (&id, self, &mailbox, parse_name(word.as_str()))
        {
            id = mailbox.holder_of(&name)?;
        }
        let id = match id {
            Some(id) => id,
            None => {
                by_prefix(context, None, word.as_str(), Purpose::TakeOver)?.map_or(word.clone(), |target| target.id)
            }
        };
        if let Some(mailbox) = mailbox {
            mailbox.for_session(&id).check_spelling()?;
        }
        Ok(id)
    }
}

/// The session that a command acts as.
#[derive(Clone, Debug)]
pub struct Actor {
    pub id: Endpoint,
    /// The actor's agent session. `None` for a script's address.
    pub session: Option<Caller>,
    /// Whether this process runs inside the actor's session.
    pub is_caller: bool,
}

impl Actor {
    fn calling(caller: Caller) -> Result<Actor> {
        Ok(Actor { id: address_of(&caller.id)?, session: Some(caller), is_caller: true })
    }

    /// The person at this machine.
    pub fn human() -> Actor {
        Actor { id: Endpoint::Person, session: None, is_caller: false }
    }

    /// The session that `--as` names, or else the caller. `None` for a plain shell with no `--as`.
    pub fn find(context: &Context, claimed: Option<&Claim>) -> Result<Option<Actor>> {
        let Some(claimed) = claimed else { return context.caller()?.map(Actor::calling).transpose() };
        let id = claimed.address(context)?;
        if is_persons_name(id.as_str()) {
            require_person(context)?;
        }
        if let Some(caller) = context.caller().ok().flatten().filter(|caller| caller.id == id.as_str()) {
            return Actor::calling(caller).map(Some);
        }
        let session = context.finder.session(None, id.as_str()).map(|session| Caller {
            id: session.id,
            agent: session.agent,
            evidence: "--as".to_owned(),
            client: session.clients.into_iter().next(),
            torn_entry: None,
        });
        Ok(Some(Actor { id, session, is_caller: false }))
    }

    /// As [`Actor::find`], for a command that needs a session. A plain shell with no `--as` is an error.
    pub fn require(context: &Context, claimed: Option<&Claim>) -> Result<Actor> {
        match Actor::find(context, claimed)? {
            Some(actor) => Ok(actor),
            None => Actor::calling(context.session_caller()?),
        }
    }
}
