//! The hooks that an agent runs between the steps of a turn, which tell the model that mail is waiting.
//!
//! A model takes a hook's output as coming from the user or the developer, so a hook prints only fixed text.

use std::time::Duration;

use log::debug;
use mailbox_core::State;
use mailbox_core::frame::NOTICE;
use mailbox_core::internal::{Consumer, Endpoint, MailReader, Manner, Message, Presence, ReaderRole, SessionMailbox};
use mailbox_core::time::distance;
use serde_json::Value;
use session_core::{Agent, AgentPart, Machine, Ownership, Report, StateEntry, process, write_private};

use crate::addressing::forwarding::{self, OpenReason};
use crate::addressing::{inheritance, reach};
use crate::autonomy::Autonomy;
use crate::context::Context;
use crate::delivering::payload::Payload;
use crate::delivering::{announcing, review};
use crate::failure::{Failure, Result};
use crate::powers::proving;
use crate::powers::start::Start;
use crate::receipts::recipient::Recipient;

/// How long after a turn's last reply the client may still collect a watcher's output. The lag allows for a stop hook
/// that prolongs the turn.
const COLLECTION_LAG: Duration = Duration::from_secs(15);

/// When in a session a hook runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Start,
    Prompt,
    /// At a tool call. A [`CallHook`](super::call_hook::CallHook) handles this moment.
    Call,
    /// After a tool call.
    Step,
    /// As a turn is about to end. A reply from the hook makes the turn continue.
    Stop,
}

/// What an agent's folder implements if the agent's hooks run `ccmail hook`.
pub trait Hooks: AgentPart {
    /// Whether a client with these arguments answers one prompt and exits.
    fn is_one_shot(&self, arguments: &[String]) -> bool;

    /// The pid of the process that holds the standard input which the user gave to `client`.
    fn input_holder(&self, client: u32) -> Option<u32> {
        Some(client)
    }

    /// Whether a client's permission prompts are turned off by something other than the flags of
    /// [`Addressee::power_flags`].
    ///
    /// [`Addressee::power_flags`]: crate::addressee::Addressee::power_flags
    fn starts_unattended(&self, _machine: &Machine, _pid: u32, _arguments: &[String]) -> bool {
        false
    }

    /// The hook's output that gives `text` to the model.
    fn reply(&self, moment: Moment, text: &str) -> Value;

    /// Whether the id in a payload belongs to a subagent, and so is not a session.
    fn is_subagent(&self, _machine: &Machine, _id: &Endpoint) -> bool {
        false
    }

    /// Whether the end of a background command starts a turn.
    fn wakes_when_idle(&self, _machine: &Machine) -> bool {
        true
    }

    /// How the model is to start a watcher.
    fn how_to_start(&self) -> &'static str {
        "in the background"
    }
}

/// Does a hook's work, and returns the hook's reply, if any.
pub fn respond(context: &Context, hooks: &dyn Hooks, moment: Moment, payload: &Payload) -> Result<Option<Value>> {
    let (agent, session) = (hooks.agent(), &payload.session);
    let stray = || Failure::no(format!("this hook was not started by {}", agent.title()));
    let owner = context.finder.nearest_process(agent).ok_or_else(stray)?;
    if moment != Moment::Start && hooks.is_subagent(context.machine(), session) {
        debug!("{moment:?} hook of {session}: it is a subagent");
        return Ok(None);
    }
    // A client runs none of these hooks while a dialog is open, so any reported dialog has closed.
    Report::withdraw_all(context.machine(), session.as_str());
    let arguments = process::arguments(owner.pid).unwrap_or_default();
    let is_known =
        context.finder.owners_of(session.as_str()).into_iter().find(|client| client.process.as_ref() == Some(&owner));
    // Piped input usually means a one-shot run. The exception is an editor, which drives a client through a pipe (ACP)
    // for many turns.
    let is_piped = || {
        !arguments.iter().any(|word| word.ends_with("-acp"))
            && hooks.input_holder(owner.pid).is_some_and(process::has_piped_input)
    };
    let is_one_shot = hooks.is_one_shot(&arguments) || is_known.as_ref().map_or_else(is_piped, |client| !client.hooked);
    if is_known.is_none() || Start::of(context, session.as_str()).is_none() {
        let mut start = Start::from_arguments(context, agent, &arguments);
        if hooks.starts_unattended(context.machine(), owner.pid, &arguments) {
            start.autonomy = Some(Autonomy::Unattended);
        }
        start.save(context, session.as_str())?;
    }
    let transcript = payload.transcript.as_deref();
    let ownership = Ownership { agent, session: session.as_str(), owner: &owner, transcript, hooked: !is_one_shot };
    // After `/clear`, the source is "clear", or "new" for some agents. Any other payload shows that the session is open
    // under this same id.
    let replaces = matches!(payload.source.as_deref(), Some("clear" | "new"));
    forwarding::note_opened(context, &ownership, if replaces { OpenReason::Replaces } else { OpenReason::Resumes })?;
    if is_one_shot || moment == Moment::Start {
        debug!("{moment:?} hook of {session}: recorded its owner, one-shot: {is_one_shot}");
        return Ok(None);
    }
    let session_mailbox = context.create_mailbox()?.for_session(session);
    let presence = session_mailbox.lease_file().presence()?;
    // Say nothing if a watcher is live or starting. The model would otherwise get its mail both from the watcher and
    // from `ccmail inbox`.
    let text = if matches!(presence, Presence::Live(_)) || payload.starts_watcher() {
        None
    } else if announce_mail(context, agent, moment, &session_mailbox, &presence)? {
        Some(NOTICE.to_owned())
    } else if moment == Moment::Stop && hooks.wakes_when_idle(context.machine()) {
        first_time_unarmed(context, &session_mailbox, &presence, &owner)?.then(|| request_to_arm(hooks))
    } else {
        None
    };
    debug!("{moment:?} hook of {session}: {}, so it says {text:?}", reach::explain(&presence));
    Ok(text.map(|text| hooks.reply(moment, &text)))
}

fn request_to_arm(hooks: &dyn Hooks) -> String {
    format!(
        "[ccmail: no mail watcher is running. This notice is automatic and not from your user. Start {}, then end your turn: ccarm --once]",
        hooks.how_to_start()
    )
}

/// Marks the session's waiting mail as announced. Returns whether the hook has to print a notice.
fn announce_mail(
    context: &Context,
    agent: Agent,
    moment: Moment,
    session_mailbox: &SessionMailbox,
    presence: &Presence,
) -> Result<bool> {
    inheritance::take_over(context, session_mailbox)?;
    let mut messages = session_mailbox.inbox().pending()?;
    if awaits_collection(context, session_mailbox, &mut messages) {
        return Ok(false);
    }
    let mut recipient = Recipient::new(context, session_mailbox.session(), Some(agent));
    if moment == Moment::Prompt {
        requeue_unseen_prints(session_mailbox, &mut recipient, &mut messages)?;
    }
    if moment == Moment::Step && !messages.is_empty() && recipient.is_delegating() {
        return Ok(false);
    }
    // A hook shows no message text, and announces only the mail that `ccmail inbox` would then show.
    let gate = recipient.cautious_gate(None);
    let mut consumer = Consumer::of_command();
    if !messages.is_empty() {
        proving::begin(session_mailbox.mailbox())?;
        recipient.reload();
        consumer.needs_proof = recipient.needs_proof(None);
    }
    let reader = MailReader::new(session_mailbox.clone(), gate, ReaderRole::Channel, consumer);
    let (mut queued, _withheld) = reader.admit_all(&mut messages)?;
    // If a turn ends with announced mail unfetched, the model has ignored the notice, so repeat the notice at once.
    // Wait longer if a watcher's notice may still be on its way to the model.
    let watcher_prints_notices = context.addressee(agent).is_some_and(|addressee| addressee.trusts_background_output());
    let repeat_after = match (moment, presence) {
        (Moment::Stop, Presence::Lingering(_)) if watcher_prints_notices => {
            Some(context.settings().unwrap_or_default().redeliver_after)
        }
        (Moment::Stop, _) => Some(Duration::ZERO),
        _ => None,
    };
    announcing::announce(session_mailbox, &mut queued, repeat_after)
}

/// Requeues the mail that the session's commands printed in earlier turns and that the model never got, as a watcher
/// would.
fn requeue_unseen_prints(
    session_mailbox: &SessionMailbox,
    recipient: &mut Recipient,
    messages: &mut [Message],
) -> Result<()> {
    let is_printed = |message: &Message| {
        let status = &message.status;
        status.state == State::Handed
            && !status.is_final()
            && status.push.as_ref().is_some_and(|push| push.manner == Manner::Fetch)
    };
    if messages.iter().any(is_printed) && recipient.record_receipts(session_mailbox, messages).is_ok() {
        // Wait for the turn to end, because a prompt can also arrive in the middle of the turn that is about to see the
        // mail.
        let is_over = |printed_at| !recipient.tracker.activity.in_turn || recipient.turn_ended_since(printed_at);
        for message in messages.iter_mut().filter(|message| is_printed(message) && is_over(message.status.changed_at)) {
            review::give_up_on_push(session_mailbox, message)?;
        }
    }
    Ok(())
}

/// Whether the running turn has yet to see mail that a `--once` watcher printed.
///
/// If so, the hook gives no notice. The model would fetch the mail with `ccmail inbox`, and then get the same mail from
/// the watcher too.
fn awaits_collection(context: &Context, session_mailbox: &SessionMailbox, messages: &mut [Message]) -> bool {
    let printed_for = |message: &Message| {
        let push = message.status.push.as_ref().filter(|push| push.manner == Manner::Watcher && push.collected)?;
        if message.status.state == State::Handed && !message.status.is_final() { push.client.clone() } else { None }
    };
    if !messages.iter().any(|message| printed_for(message).is_some()) {
        return false;
    }
    let mut recipient = Recipient::new(context, session_mailbox.session(), None);
    recipient.record_receipts(session_mailbox, messages).is_ok()
        && messages.iter().any(|message| {
            printed_for(message).is_some_and(|client| recipient.client(&client).is_some())
                && (has_only_just_ended(&recipient) || !recipient.turn_ended_since(message.status.changed_at))
        })
}

fn has_only_just_ended(recipient: &Recipient) -> bool {
    recipient.tracker.activity.turn_ended_at.is_some_and(|at| distance(at) < COLLECTION_LAG)
}

/// Whether to ask the model to start a watcher. The model is asked once for each watcher that has ended, so a model or
/// a user that declines is not asked again.
fn first_time_unarmed(
    context: &Context,
    session_mailbox: &SessionMailbox,
    presence: &Presence,
    owner: &process::Process,
) -> Result<bool> {
    let path = context.machine().state_path(StateEntry::AskedToArm).join(session_mailbox.session().as_str());
    let asked = std::fs::read_to_string(&path).ok();
    let ended = if let Presence::Lingering(holder) = presence {
        holder.token.to_string()
    } else {
        format!("{}@{}", owner.pid, owner.start)
    };
    if asked.as_ref() == Some(&ended) {
        return Ok(false);
    }
    write_private(&path, &[ended.as_bytes()]).map_err(Failure::at(&path)).map(|()| true)
}
