//! Building an envelope from what a sender asks for. The commands and the documented API both use this code.

use std::time::Duration;

use crate::{AttachedFile, Awaited, Endpoint, Envelope, Mailbox, Message, Name, Sender};

/// The content and options of one send, which are the same for every recipient.
#[derive(Default)]
pub struct Letter<'a> {
    pub from: Sender,
    pub body: &'a [u8],
    pub files: &'a [AttachedFile],
    /// Whether the message must not start a turn.
    pub quiet: bool,
    /// The earlier message that this message replies to.
    pub re: Option<Message>,
    /// A second send with the same key to the same recipient sends nothing.
    pub key: Option<&'a str>,
    pub ttl: Option<Duration>,
    pub awaited: Option<Awaited>,
}

/// One recipient of a send.
pub struct Destination {
    /// The endpoint that the sender named, or the holder of `name` if the sender used a name.
    pub addressed: Endpoint,
    /// The endpoint that gets the message, after following any forwards from `addressed`.
    pub to: Endpoint,
    pub name: Option<Name>,
}

#[doc(hidden)]
impl Mailbox {
    /// The envelope in which `letter` goes to one recipient.
    pub fn envelope_for(&self, letter: &Letter<'_>, Destination { addressed, to, name }: Destination) -> Envelope {
        let Letter { from, body, files, quiet, re, key: _, ttl, awaited } = letter;
        let now = self.clock().now();
        Envelope {
            re: re.as_ref().map(|original| original.id().clone()),
            thread: re.as_ref().map(|original| original.thread().clone()),
            awaited: *awaited,
            expires_at: ttl.map(|ttl| now.saturating_add(ttl.as_millis().try_into().unwrap_or(u64::MAX))),
            name,
            formerly_to: (addressed != to).then_some(addressed),
            quiet: *quiet,
            attachments: files.iter().map(AttachedFile::describe).collect(),
            ..Envelope::new(to, from.clone(), body, now)
        }
    }

    /// The envelope of a message that replies to nothing, and has no options.
    pub fn plain_envelope(&self, to: Endpoint, from: Sender, body: &[u8]) -> Envelope {
        Envelope::new(to, from, body, self.clock().now())
    }
}
