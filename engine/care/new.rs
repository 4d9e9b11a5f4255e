//! Prepares a new session, with an id that is chosen beforehand if the agent allows that.

use mailbox_core::internal::{Endpoint, Name};
use session_core::Agent;

use crate::addressing::names::{self, OtherHolder};
use crate::addressing::target::parse_name;
use crate::care::launch::{Launch, LaunchMode, LaunchRequest, Launcher, Presets, Prompt, Target, has_terminal};
use crate::context::{Context, Effect, address_of};
use crate::failure::{Failure, Result};
use crate::next_step::NextStep;
use crate::powers::start::Start;

/// An `@name` that was taken for a session that has not started yet.
pub struct TakenName {
    name: Name,
    holder: Endpoint,
    earlier: Option<Endpoint>,
}

impl TakenName {
    /// If the session never came to exist, releases the name, or returns the name and its mail to the earlier holder.
    pub fn give_back(self, context: &Context) -> Result<()> {
        context.finder.forget_lookups();
        if context.finder.session(None, self.holder.as_str()).is_some() {
            return Ok(());
        }
        match &self.earlier {
            Some(earlier) => names::take(context, &self.name, earlier, OtherHolder::Respect).map(drop),
            None => names::release(context, &self.name, &self.holder, OtherHolder::Respect),
        }
    }
}

/// Records the flags that limit a new session, for `resume`. The session's hooks record them too, if hooks run.
fn note_start(context: &Context, agent: Agent, id: &str, passed: &[String]) -> Result<()> {
    Start { autonomy: None, ..Start::from_arguments(context, agent, passed) }.save(context, id)
}

/// Plans how to start a session with `title`. A one-word title is also taken now as the session's `@name`.
pub fn prepare(
    context: &Context,
    launchers: &[&dyn Launcher],
    agent: Agent,
    title: Option<&str>,
    request: LaunchRequest<'_>,
) -> Result<(Launch, Option<TakenName>)> {
    let unable = || Failure::no(format!("ccmail cannot start sessions of {}", agent.title()));
    let launcher = launchers.iter().find(|launcher| launcher.agent() == agent).ok_or_else(unable)?;
    let (id, name) = (uuid::Uuid::new_v4().to_string(), title.and_then(|title| parse_name(title).ok()));
    match launcher.presets() {
        Presets::Nothing if title.is_some() => {
            return Err(Failure::no(format!("{} chooses a session's id, so none can be named yet", agent.title()))
                .next("leave out --name, and have the session run", NextStep::TakeName(None)));
        }
        Presets::Id if title.is_some() && name.is_none() => {
            return Err(Failure::no(format!("{} takes no title, and that is no @name", agent.title()))
                .hint("give --name one word"));
        }
        Presets::Nothing | Presets::Id | Presets::IdAndTitle => {}
    }
    let (prompt, mode) = match request.prompt {
        Some(text) if has_terminal() => (Prompt::Opening(text), LaunchMode::Interactive),
        Some(text) => (Prompt::Headless(text), LaunchMode::Headless),
        None => (Prompt::None, LaunchMode::Interactive),
    };
    let launch = Launch {
        agent,
        session: (launcher.presets() != Presets::Nothing).then(|| id.clone()),
        arguments: launcher.arguments(Target::New { id: &id, title }, prompt, request.passed),
        directory: std::env::current_dir()?,
        variable: None,
        mode,
    };
    if request.effect == Effect::Apply {
        launch.program()?;
        if launch.session.is_some() {
            note_start(context, agent, &id, request.passed)?;
        }
    }
    if let Some(name) = &name {
        names::refuse_reserved(name)?;
    }
    let taken = name.map(|name| {
        let step = NextStep::send_to(format!("@{name}"));
        let in_use =
            |failure: Failure| failure.without_hints().next("pick another name, or write to it with", step.clone());
        let earlier = names::stopped_holder(context, &name).map_err(in_use)?;
        let taken = TakenName { name, holder: address_of(&id)?, earlier };
        if request.effect == Effect::Apply {
            names::take(context, &taken.name, &taken.holder, OtherHolder::Respect).map_err(in_use)?;
        }
        Ok::<_, Failure>(taken)
    });
    Ok((launch, taken.transpose()?))
}
