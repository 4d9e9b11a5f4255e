//! Builds the sender that a message names: its address, label, agent and names.

use mailbox_core::frame;
use mailbox_core::internal::{Endpoint, Sender, derived_token, random_token};
use session_core::Source;

use crate::addressing::actor::Actor;
use crate::addressing::name_book::NameBook;
use crate::context::Context;
use crate::failure::Result;
use crate::powers::person::{is_persons_name, require_person};

const SHELL_PREFIX: &str = "shell-";

/// Whether `id` is a temporary address that was made for one `--ask` from a plain shell.
pub fn is_shells_address(id: &Endpoint) -> bool {
    id.as_str().strip_prefix(SHELL_PREFIX).is_some_and(|rest| rest.len() == derived_token("").len())
}

/// The sender of a command's messages.
pub struct Author {
    pub sender: Sender,
    pub(super) transcript: Option<Source>,
}

impl Author {
    pub fn new(context: &Context, actor: Option<&Actor>, label: Option<&str>, names: &NameBook) -> Author {
        let session = actor.and_then(|actor| actor.session.as_ref());
        let transcript = session.and_then(|caller| caller.transcript(&context.finder));
        let own = || match (actor, session) {
            (_, Some(caller)) => caller.title(&context.finder, &context.cache(), transcript.as_ref()),
            (Some(_), None) => None,
            (None, None) => Some(user_name()),
        };
        let mut label = frame::label(&label.map(str::to_owned).or_else(own).unwrap_or_default());
        if is_persons_name(&label) && require_person(context).is_err() {
            label.clear();
        }
        Author {
            sender: Sender {
                id: actor.map(|actor| actor.id.clone()),
                label,
                agent: session.map(|caller| caller.agent.to_string()),
                names: actor.map(|actor| names.of(&actor.id)).unwrap_or_default(),
                host: None,
            },
            transcript,
        }
    }

    /// Gives a plain shell a temporary address, so that an answer can be sent to the shell.
    pub(super) fn ensure_address(&mut self) -> Result<()> {
        if self.sender.id.is_none() {
            self.sender.id = Some(format!("{SHELL_PREFIX}{}", random_token()).parse()?);
        }
        Ok(())
    }

    /// The sender's id, if the sender is an agent's session.
    pub(super) fn session(&self) -> Option<&Endpoint> {
        if self.sender.agent.is_some() { self.sender.id.as_ref() } else { None }
    }
}

fn user_name() -> String {
    let from_passwd = || {
        let (passwd, uid) = (std::fs::read_to_string("/etc/passwd").ok()?, nix::unistd::getuid().as_raw().to_string());
        passwd.lines().find(|line| line.split(':').nth(2) == Some(&uid))?.split(':').next().map(str::to_owned)
    };
    let set = |name| std::env::var(name).ok().filter(|user| !user.is_empty());
    // Never use the label "user", because a model takes "user" to be the one who gives it orders.
    let name = set("USER").or_else(|| set("LOGNAME")).or_else(from_passwd);
    name.filter(|name| !name.eq_ignore_ascii_case("user")).unwrap_or_else(|| "a shell".to_owned())
}
