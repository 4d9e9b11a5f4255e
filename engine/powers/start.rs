//! How a session's client was started, as far as that bears on its powers.
//!
//! This is kept in the state folder, since a stopped client has no command line, and a sandbox cannot see a running one's.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use session_core::{Agent, StateEntry, read_small, write_private};

use crate::autonomy::{Autonomy, FlagEffect, PowerFlag, Values};
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::repositories::repository::Repository;
use crate::repositories::worktrees;

/// One use of such a flag.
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
                // The process table leaves an empty argument out, as in `--tools ""`.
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

/// The values of the flag with any of `names` in `arguments`.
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
    /// The flags that limit it or choose its mode. Those that turn prompts off are left out, so no resume repeats them.
    pub limits: Vec<String>,
    pub autonomy: Option<Autonomy>,
}

impl Start {
    /// What `arguments` say of a session of `agent`.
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

    /// A session starts in the current directory, so the worktrees of that repository are recorded too.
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

/// Those of `earlier` that stay in force beside `later`: every limit, and the mode unless `later` chooses one.
pub fn kept_beside(context: &Context, agent: Agent, earlier: &[String], later: &[String]) -> Vec<String> {
    let flags = flags_of(context, agent);
    let later = Given::all_in(flags, later);
    let is_replaced = |one: &Given| {
        later.iter().any(|other| other.words == one.words || (one.chooses_mode() && other.chooses_mode()))
    };
    Given::all_in(flags, earlier).into_iter().filter(|one| !is_replaced(one)).flat_map(|one| one.words).collect()
}
