//! The flags with which a session's client was started, as far as the flags affect the session's powers.
//!
//! The flags are saved in the state folder, since a stopped client has no command line, and a sandbox cannot see a
//! running client's command line.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use session_core::{Agent, StateEntry, read_small, write_private};

use crate::autonomy::{Autonomy, FlagEffect, PowerFlag, Values};
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::repositories::repository::Repository;
use crate::repositories::worktrees;

/// One occurrence of a [`PowerFlag`] on a command line, with the flag's values.
struct Given {
    flag: &'static PowerFlag,
    words: Vec<String>,
}

impl Given {
    fn all_in(flags: &'static [PowerFlag], arguments: &[String]) -> Vec<Given> {
        let (mut found, mut rest) = (Vec::new(), arguments.iter().take_while(|word| *word != "--").peekable());
        while let Some(word) = rest.next() {
            let name = word.split('=').next().unwrap_or_default();
            let Some(flag) = flags.iter().find(|flag| flag.names.contains(&name)) else { continue };
            let mut words = vec![word.clone()];
            if flag.values != Values::None && name == word {
                let most = if flag.values == Values::One { 1 } else { usize::MAX };
                words.extend(std::iter::from_fn(|| rest.next_if(|next| !next.starts_with('-'))).take(most).cloned());
                // The process table omits an empty argument, as in `--tools ""`, so put the empty value back.
                words.resize(words.len().max(2), String::new());
            }
            found.push(Given { flag, words });
        }
        found
    }

    fn bypasses(&self) -> bool {
        let value = self.words.last().and_then(|word| word.rsplit('=').next());
        match self.flag.effect {
            FlagEffect::Bypass => value != Some("false"),
            FlagEffect::Mode(bypass) => bypass.is_some() && value == bypass,
            FlagEffect::Limit => false,
        }
    }

    fn chooses_mode(&self) -> bool {
        self.flag.effect != FlagEffect::Limit
    }
}

/// The values that `arguments` give to the flag called `name`, under any of that flag's names.
pub fn values_of(flags: &'static [PowerFlag], arguments: &[String], name: &str) -> Vec<String> {
    let uses = Given::all_in(flags, arguments).into_iter().filter(|given| given.flag.names.contains(&name));
    let values = |given: Given| match given.words[0].split_once('=') {
        Some((_, value)) => vec![value.to_owned()],
        None => given.words[1..].to_vec(),
    };
    uses.flat_map(values).collect()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    /// The flags that limit the session or choose its permission mode. Flags that turn prompts off are left out, so
    /// that no resume repeats them.
    pub limits: Vec<String>,
    pub autonomy: Option<Autonomy>,
}

impl Start {
    /// The limits and the autonomy that `arguments` give to a session of `agent`.
    pub fn from_arguments(context: &Context, agent: Agent, arguments: &[String]) -> Start {
        let given = Given::all_in(flags_of(context, agent), arguments);
        let autonomy = if given.iter().any(Given::bypasses) { Autonomy::Unattended } else { Autonomy::Confined };
        let limits = given.into_iter().filter(|one| !one.bypasses()).flat_map(|one| one.words).collect();
        Start { limits, autonomy: Some(autonomy) }
    }

    fn path(context: &Context, session: &str) -> PathBuf {
        context.machine().state_path(StateEntry::Starts).join(session)
    }

    pub fn of(context: &Context, session: &str) -> Option<Start> {
        serde_json::from_slice(&read_small(&Start::path(context, session)).ok()?).ok()
    }

    /// Saves how `session` was started. Also records the worktrees of the current directory's repository, since the
    /// session starts in that directory.
    pub fn save(&self, context: &Context, session: &str) -> Result<()> {
        if let Some(repository) = Repository::around(Path::new(".")) {
            worktrees::remember(context, &repository);
        }
        if Start::of(context, session).as_ref() == Some(self) {
            return Ok(());
        }
        let path = Start::path(context, session);
        write_private(&path, &[&serde_json::to_vec(self).map_err(Failure::no)?]).map_err(Failure::at(&path))
    }
}

fn flags_of(context: &Context, agent: Agent) -> &'static [PowerFlag] {
    context.addressee(agent).map_or(&[], |addressee| addressee.power_flags())
}

/// The flags in `earlier` that stay in force when the flags in `later` are added: every limit, and the permission mode
/// unless `later` chooses a mode.
pub fn kept_beside(context: &Context, agent: Agent, earlier: &[String], later: &[String]) -> Vec<String> {
    let flags = flags_of(context, agent);
    let later = Given::all_in(flags, later);
    let is_replaced = |one: &Given| {
        later.iter().any(|other| other.words == one.words || (one.chooses_mode() && other.chooses_mode()))
    };
    Given::all_in(flags, earlier).into_iter().filter(|one| !is_replaced(one)).flat_map(|one| one.words).collect()
}
