//! Send mail to coding-agent sessions, and receive theirs, through the file mailbox that ccmail's commands use.
//!
//! There is no daemon, and no binary has to be installed. Once [`Mailbox::send`] has returned, the message survives the
//! death of any process, and power loss. A [`Receiver`] gives each message out until it is acknowledged, and labels
//! any possible repeat.
//!
//! ```
//! use std::time::Duration;
//!
//! use mailbox_core::{Mailbox, Outgoing, State};
//!
//! # let folder = tempfile::tempdir()?;
//! // `Mailbox::open_default()` opens the one that `ccsend` and `ccarm` use.
//! let mailbox = Mailbox::open(folder.path().join("mailbox"))?;
//! let mut receiver = mailbox.receiver(&"ci-bot".parse()?)?;
//! let id = mailbox.send(Outgoing::new("ci-bot".parse()?, "run the tests").label("release script"))?.id;
//!
//! // A message that is dropped comes again.
//! drop(receiver.receive(Duration::ZERO)?);
//! let message = receiver.receive(Duration::from_secs(60))?.ok_or("no mail")?;
//! assert_eq!((message.text(), message.is_redelivered()), ("run the tests", true));
//!
//! message.acknowledge()?;
//! assert_eq!(mailbox.state(&id)?, State::Handed);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Only what is documented here is stable. `docs/protocol.md`, in ccmail's repository, lists every state on disk.
#![deny(missing_docs, clippy::print_stdout, clippy::print_stderr)]

mod api;
mod error;
mod id;
mod mailbox;

#[doc(hidden)]
mod admission;
#[doc(hidden)]
mod arrivals;
#[doc(hidden)]
mod attachment;
#[doc(hidden)]
mod bodies;
#[doc(hidden)]
mod clock;
#[doc(hidden)]
mod copies;
#[doc(hidden)]
mod dir;
#[doc(hidden)]
mod drain;
#[doc(hidden)]
mod endpoint;
#[doc(hidden)]
mod envelope;
#[doc(hidden)]
pub mod evidence;
#[doc(hidden)]
mod far;
#[doc(hidden)]
pub mod fault;
#[doc(hidden)]
pub mod filesystem;
#[doc(hidden)]
pub mod frame;
#[doc(hidden)]
mod gc;
#[doc(hidden)]
mod keys;
#[doc(hidden)]
mod lease;
#[doc(hidden)]
mod letter;
#[doc(hidden)]
mod lines;
#[doc(hidden)]
mod moves;
#[doc(hidden)]
mod notes;
#[doc(hidden)]
pub mod page;
#[doc(hidden)]
mod preview;
#[doc(hidden)]
mod proof;
#[doc(hidden)]
mod questions;
#[doc(hidden)]
mod reader;
#[doc(hidden)]
mod record;
#[doc(hidden)]
mod replies;
#[doc(hidden)]
mod ride;
#[doc(hidden)]
mod routes;
#[doc(hidden)]
mod scan;
#[doc(hidden)]
mod send;
#[doc(hidden)]
mod session_mailbox;
#[doc(hidden)]
mod spelling;
#[doc(hidden)]
mod state;
#[doc(hidden)]
mod subscriptions;
#[doc(hidden)]
mod survey;
#[doc(hidden)]
mod switchboard;
#[doc(hidden)]
pub mod text;
#[doc(hidden)]
pub mod time;
#[doc(hidden)]
mod withdraw;

pub use api::{Accepted, Address, Incoming, Outgoing, Receiver, State};
pub use error::{BadBody, Distrust, Error, Result};
pub use id::{MessageId, SessionId};
pub use mailbox::Mailbox;

/// What ccmail's engine needs beyond the documented API.
/// This module, like every hidden item, may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::admission::{Admission, Gate, ReaderRole};
    pub use crate::arrivals::{Arrival, LinkFolder, REMEMBERED_FOR};
    pub use crate::attachment::{AttachedFile, Attachment, MAX_ATTACHED_BYTES, MAX_ATTACHMENTS};
    pub use crate::bodies::Pin;
    pub use crate::clock::{Clock, TimeSource};
    pub use crate::drain::{Adoption, Drain};
    pub use crate::endpoint::{Endpoint, FarSession, Group, LINK_PREFIX, Outbox};
    pub use crate::envelope::{Awaited, Broadcast, Envelope, Kind, Sender};
    pub use crate::far::{FarRoute, FarStatus, FormerIds, Recall, Report};
    pub use crate::fault::{FaultHook, Seams};
    pub use crate::frame::Trim;
    pub use crate::gc::{MayReturn, Pruned, Pruning};
    pub use crate::id::{CallId, Host, MachineId, Name, Nonce, ReaderId, SendId, derived_token, random_token};
    pub use crate::lease::{ChannelName, Holder, Lease, LeaseState, Presence, Rank, heartbeat, heartbeat_deadline};
    pub use crate::letter::{Destination, Letter};
    pub use crate::moves::MoveTarget;
    pub use crate::notes::WatchFile;
    pub use crate::proof::{Fact, Proofs};
    pub use crate::questions::AnswerClaim;
    pub use crate::reader::{Claimed, Consumer, Layout, MailReader, Parcel, Sealed, Ticket};
    pub use crate::record::Message;
    pub use crate::replies::ReplyKind;
    pub use crate::ride::Ride;
    pub use crate::routes::MAX_FORWARDS;
    pub use crate::scan::Index;
    pub use crate::send::{Draft, MAX_BODY_BYTES, Sent};
    pub use crate::session_mailbox::SessionMailbox;
    pub use crate::state::{Attempts, Form, HoldReason, Manner, MessageStatus, Push, RecordEvent};
    pub use crate::subscriptions::Subscription;
    pub use crate::switchboard::{MAX_ANSWER_BYTES, Signal, Switchboard};
}

use internal::*;
