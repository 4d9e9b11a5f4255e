//! Tells the session roster what the watchers' leases show about each session's client.

use std::cell::OnceCell;
use std::path::PathBuf;

use mailbox_core::Mailbox;
use mailbox_core::internal::{Endpoint, Presence, Rank};
use session_core::{Lease, LeaseOf, Leases, Wanted};

/// The leases in the mailbox at this path.
#[derive(Debug)]
pub(crate) struct MailboxLeases(pub PathBuf);

impl Leases for MailboxLeases {
    fn survey(&self, wanted: Wanted<'_>) -> LeaseOf {
        let (path, is_all) = (self.0.clone(), wanted.prefix.is_empty());
        // Most searches need no lease, so the mailbox is opened lazily. When all sessions are wanted, the existing
        // leases are listed once, which saves a look-up for each stopped session.
        let open = move || {
            let mailbox = Mailbox::open_existing(&path).ok()??;
            Some((is_all.then(|| mailbox.sessions_with_leases().unwrap_or_default()), mailbox))
        };
        let opened = OnceCell::new();
        Box::new(move |id| {
            let (Some((armed, mailbox)), Ok(id)) = (opened.get_or_init(&open), id.parse::<Endpoint>()) else {
                return Lease::Free;
            };
            if armed.as_ref().is_some_and(|armed| !armed.contains(&id)) {
                return Lease::Free;
            }
            match mailbox.for_session(&id).lease_file().presence() {
                Ok(Presence::Live(holder)) if holder.rank != Rank::Manual || holder.has_client => Lease::HeldForClient,
                Ok(Presence::Live(holder)) if holder.is_inside => Lease::Held,
                _ => Lease::Free,
            }
        })
    }
}
