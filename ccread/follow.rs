//! `--follow`: waiting for a conversation to change, even if the conversation moves to a new session id.

use std::time::Duration;

use ccmail::cli::ccread::ReadArgs;
use ccmail::output::warn;
use engine::context::Context;
use engine::platform::reader_gone;
use engine::reading::transcripts::{self, ClientMove};
use mailbox_core::internal::Endpoint;
use session_core::{Client, Millis, Session, Source};

const INTERVAL: Duration = Duration::from_millis(200);

pub struct Follower<'a> {
    pub id: Endpoint,
    context: &'a Context,
    args: &'a ReadArgs,
    /// The client that last had the session open.
    client: Option<Client>,
    started_at: Millis,
}

impl<'a> Follower<'a> {
    pub fn new(context: &'a Context, args: &'a ReadArgs, id: &Endpoint, session: Option<&Session>) -> Follower<'a> {
        let client = session.and_then(|session| session.clients.first().cloned());
        // Date the start a little in the past, to catch a `/clear` that has just happened. An agent's list of running
        // clients still names the old id for a moment afterwards.
        let lag = engine::addressing::forwarding::CHANGEOVER.as_millis() as Millis;
        Follower { id: id.clone(), context, args, client, started_at: mailbox_core::time::now().saturating_sub(lag) }
    }

    /// Waits for a transcript that `is_new` accepts. `None` once nobody reads the output.
    pub fn await_change(&mut self, is_new: &dyn Fn(&Source) -> bool) -> Option<Source> {
        while !reader_gone(INTERVAL) {
            let session = transcripts::current(self.context, self.id.as_str());
            let source = transcripts::transcript(session.clone(), self.args.subagent.as_deref()).ok().flatten();
            if let Some(source) = source.filter(is_new) {
                return Some(source);
            }
            // The old transcript has been read to its end, so look for a new id. A subagent never moves to a new id.
            if self.args.subagent.is_none() {
                self.follow_move(session.as_ref());
            }
        }
        None
    }

    fn follow_move(&mut self, session: Option<&Session>) {
        let context = self.context;
        if let Some(client) = session.and_then(|session| session.clients.first()) {
            self.client = Some(client.clone());
        }
        let moved = || transcripts::client_move(context, self.client.as_ref()?, self.started_at);
        // Until the new id has a transcript, a lookup returns the earlier session, which points to the new id again.
        // Ignore that earlier session.
        let session = session.filter(|session| session.id == self.id.as_str());
        match session
            .and_then(|session| transcripts::later_id(context, session))
            .map(ClientMove::Cleared)
            .or_else(moved)
        {
            // Look the new id up through `find`, so that `--here` also limits the new session to this repository.
            Some(ClientMove::Cleared(next)) if context.finder.session(None, &next).is_some() => {
                if let Ok(target) = crate::read::find(context, self.args, &next) {
                    warn(format!("this conversation goes on as {}", target.id));
                    self.id = target.id;
                    self.client = None;
                }
            }
            Some(ClientMove::Left(other)) => {
                warn(format!("its client has opened another session. Follow that one with: ccread {other} --follow"));
                self.client = None;
            }
            _ => {}
        }
    }
}
