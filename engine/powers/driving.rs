//! Which sessions may drive which, by sending mail. A confined session prompts for permission or is sandboxed, and an
//! unattended one does neither. Without these rules, a confined session could have an unattended one do what it may not
//! do itself.

use mailbox_core::internal::{Consumer, Endpoint, Gate, MailReader, ReaderRole};
use session_core::{Agent, Detail, Event, Identity, Session, Source};

use crate::addressee::Obstacle;
use crate::autonomy::{Autonomy, accept_command};
use crate::context::Context;
use crate::failure::Result;
use crate::powers::start::Start;

pub fn autonomy(context: &Context, session: &Session) -> Autonomy {
    let at_start = || Start::of(context, &session.id)?.autonomy;
    let addressee = context.addressee(session.agent);
    addressee.map_or(Autonomy::Confined, |addressee| addressee.autonomy(context.machine(), session, &at_start))
}

/// Whether `session` is shown only the answers to its own questions, and mail with a proof that its sender was not
/// confined.
pub fn needs_proof(context: &Context, session: &Session) -> bool {
    let accepts = context.addressee(session.agent).is_some_and(|one| one.accepts_confined(context.machine(), session));
    !accepts && autonomy(context, session) != Autonomy::Confined
}

/// What keeps a confined sender's mail from a session of `agent` that needs proof.
pub fn obstacle(agent: Agent) -> Obstacle {
    Obstacle {
        gate: Gate::ProvenOnly,
        why: "it can act with no prompt and no sandbox, and the sender prompts or is sandboxed".to_owned(),
        lift: accept_command(agent),
    }
}

/// Whether the caller is a person, a script or an unattended session. A sandbox is not detected here, but later, when
/// the caller fails to write a proof.
pub fn is_caller_free(context: &Context) -> bool {
    match session_core::identify(&context.finder) {
        Identity::Nobody => true,
        Identity::CannotTell { .. } => false,
        Identity::Session(caller) => {
            // Fall back on how the client was started, because a one-shot run may keep no transcript.
            let at_start = || Start::of(context, &caller.id)?.autonomy;
            let session = context.finder.session(Some(caller.agent), &caller.id);
            session.map_or_else(at_start, |session| Some(autonomy(context, &session))) == Some(Autonomy::Unattended)
        }
    }
}

/// Whether `session` has mail waiting that would be withheld if the session acted with no permission prompt.
pub fn has_confined_mail(context: &Context, session: &str) -> Result<bool> {
    let session: &Endpoint = &session.parse()?;
    let Some(own) = context.mailbox()?.map(|mailbox| mailbox.for_session(session)) else { return Ok(false) };
    let consumer = Consumer { needs_proof: true, ..Consumer::of_command() };
    let mut waiting = own.inbox().pending()?;
    Ok(MailReader::new(own, Gate::Open, ReaderRole::Inspector, consumer).admit_all(&mut waiting)?.1 > 0)
}

/// The last permission mode that a transcript records.
pub fn last_mode(source: &Source) -> Option<String> {
    source.windows().find_map(|mut cursor| {
        let mut last = None;
        let mut note = |event| {
            if let Event::PermissionMode { mode, .. } = event {
                last = Some(mode);
            }
        };
        source.read(&mut cursor, Detail::Prose { marker: "\0" }, &mut note).ok()?;
        last
    })
}
