//! Subscriptions: files in a session's own spool that ask the session's watcher for a notice when something happens.

use serde::{Deserialize, Serialize};

use crate::envelope::json;
use crate::error::optional;
use crate::time::Millis;
use crate::{Endpoint, MessageId, Result, SessionMailbox};

/// The spool's subfolder for subscriptions, under the name that earlier releases gave it.
pub(crate) const SUBSCRIPTIONS: &str = "errands";

/// Something that a session wants one notice about. There is no daemon, so the session's own watcher does the checking.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "errand", rename_all = "snake_case")]
pub enum Subscription {
    /// What becomes of the message whose id is the subscription's id. `reachable` is whether the recipient was
    /// listening when the message was sent.
    Mail { to: Endpoint, at: Millis, reachable: bool },
    /// The moment when a session has nothing more to do.
    Idle { session: Endpoint, at: Millis },
}

/// One session's subscriptions: the things that the session wants a notice about.
pub struct Subscriptions<'a> {
    own: &'a SessionMailbox,
}

impl SessionMailbox {
    pub fn subscriptions(&self) -> Subscriptions<'_> {
        Subscriptions { own: self }
    }
}

impl Subscriptions<'_> {
    pub fn add(&self, id: &MessageId, subscription: &Subscription) -> Result<()> {
        self.own.in_spool(|spool| spool.make_child(SUBSCRIPTIONS)?.replace(id.as_str(), &json(subscription)).map(drop))
    }

    fn folder(&self) -> Result<Option<crate::dir::Dir>> {
        Ok(self.own.spool()?.map(|spool| optional(spool.child(SUBSCRIPTIONS))).transpose()?.flatten())
    }

    pub fn ids(&self) -> Result<Vec<MessageId>> {
        let names = self.folder()?.map(|dir| dir.list("")).transpose()?.unwrap_or_default();
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    pub fn get(&self, id: &MessageId) -> Result<Option<Subscription>> {
        let bytes = self.folder()?.map(|dir| dir.read(id.as_str())).transpose()?.flatten();
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    /// Whether the session has the subscription `id`, under the present session id or an id from before `/clear`.
    pub(crate) fn has(&self, id: &MessageId) -> bool {
        // Subscriptions move from earlier session ids to later ids, so checking the oldest id first cannot miss a move.
        self.own.forwards().own_ids().iter().rev().any(|own| matches!(own.subscriptions().get(id), Ok(Some(_))))
    }

    pub fn end(&self, id: &MessageId) -> Result<()> {
        self.folder()?.map_or(Ok(()), |dir| dir.remove(id.as_str()))
    }

    /// Ends a subscription under every id that the session has had,
    /// since the subscription may still be under an id from before `/clear`.
    pub fn end_under_all_ids(&self, id: &MessageId) -> Result<()> {
        self.own.forwards().own_ids().iter().rev().try_for_each(|own| own.subscriptions().end(id))
    }

    /// Takes over the subscriptions that the session had under an id from before `/clear`.
    pub fn inherit_from(&self, old: &SessionMailbox) -> Result<()> {
        for id in old.subscriptions().ids()? {
            if let Some(subscription) = old.subscriptions().get(&id)? {
                self.add(&id, &subscription)?;
            }
            old.subscriptions().end(&id)?;
        }
        Ok(())
    }
}
