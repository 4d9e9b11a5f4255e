//! Works out which session is running the current command.
//!
//! An agent's environment variable may name an outer session and not the caller, because an agent started from inside
//! another inherits the outer agent's variables. So the ancestor processes are walked, nearest first, until one is
//! known to own a session.

use std::path::PathBuf;

use crate::agent::Agent;
use crate::client::{Client, Liveness};
use crate::discovery::TornEntry;
use crate::error::ReadError;
use crate::finder::Finder;
use crate::id::is_valid_id;
use crate::leaks::is_leaked;
use crate::machine::{Machine, variable};
use crate::owners;
use crate::process::{self, Process};
use crate::reader::Reader;

#[derive(Clone, Debug)]
pub struct Caller {
    pub id: String,
    pub agent: Agent,
    pub evidence: String,
    /// The calling session's client, as its registry entry or owner record describes it, if there is such a record.
    pub client: Option<Client>,
    /// The client's registry entry, if the entry is half written and cannot be read just now.
    pub torn_entry: Option<TornEntry>,
}

#[derive(Clone, Debug)]
pub enum Identity {
    Session(Box<Caller>),
    /// A plain shell or a script.
    Nobody,
    CannotTell {
        reason: String,
        candidates: Vec<Caller>,
    },
}

/// What the environment variables say about one agent: the session id and the client's pid.
pub(crate) struct Claim {
    pub agent: Agent,
    pub id: Option<String>,
    pub pid: Option<u32>,
}

impl Claim {
    fn gather(machine: &Machine, reader: &dyn Reader) -> Option<Claim> {
        let (agent, facts) = (reader.agent(), reader.agent().facts());
        let id = variable(facts.id_variable).map(|id| reader.parent_of_caller(machine, &id).unwrap_or(id));
        let pid = facts.pid_variable.and_then(variable).and_then(|pid| pid.parse().ok());
        (id.is_some() || facts.marker_variable.and_then(variable).is_some()).then_some(Claim { agent, id, pid })
    }

    fn caller(&self, how: &str) -> Result<Caller, String> {
        let name = self.agent.facts().id_variable;
        match &self.id {
            Some(id) if is_valid_id(id) => Ok(Caller {
                id: id.clone(),
                agent: self.agent,
                evidence: format!("{name}, {how}"),
                client: None,
                torn_entry: None,
            }),
            Some(_) => Err(format!("{name} does not hold a valid session id")),
            None => Err(format!("this runs inside {}, which did not say in which session", self.agent.title())),
        }
    }
}

/// One home folder in which each of an agent's clients keeps a file about itself.
struct Registry {
    reader: &'static dyn Reader,
    home: PathBuf,
}

impl Registry {
    fn entry(&self, pid: u32) -> crate::error::Result<Option<Client>> {
        self.reader.registry_entry(&self.home, pid)
    }

    fn torn_entry(&self, error: &ReadError) -> Option<TornEntry> {
        error.is_torn().then(|| TornEntry { agent: self.reader.agent(), path: error.path.clone() })
    }
}

/// What one ancestor process means for identifying the caller.
enum Ancestor {
    Owner(Box<Caller>),
    /// An agent's process whose session is unknown. The caller may belong to that session, so an owner further up
    /// cannot be taken for the caller.
    Stranger(Agent),
    Other,
}

pub fn identify(finder: &Finder) -> Identity {
    let claims: Vec<Claim> =
        finder.readers().iter().filter_map(|&reader| Claim::gather(&finder.machine, reader)).collect();
    let mut candidates: Vec<Caller> = claims.iter().filter_map(|claim| claim.caller("unconfirmed").ok()).collect();
    match decide(finder, &claims, &mut candidates) {
        Ok(Some(caller)) => Identity::Session(Box::new(caller)),
        Ok(None) => Identity::Nobody,
        Err(reason) => Identity::CannotTell { reason, candidates },
    }
}

fn decide(finder: &Finder, claims: &[Claim], candidates: &mut Vec<Caller>) -> Result<Option<Caller>, String> {
    let records =
        owners::entries(&finder.machine).map_err(|error| format!("the owner records cannot be read: {error}"))?;
    let mut registries = Vec::new();
    for &reader in finder.readers() {
        registries.extend(reader.registries(&finder.machine).into_iter().map(|home| Registry { reader, home }));
    }
    // With no agent's variables, no owner record and no registry, no ancestor can turn out to own a session.
    if claims.is_empty() && records.is_empty() && registries.is_empty() {
        return Ok(None);
    }
    let mut stranger = None;
    for process in process::ancestors() {
        match (examine(finder.agents(), &process, claims, &registries, &records)?, stranger) {
            (Ancestor::Owner(caller), None) => return Ok(Some(*caller)),
            (Ancestor::Owner(caller), Some(agent)) => {
                candidates.retain(|candidate| candidate.id != caller.id);
                candidates.push(*caller);
                return Err(format!(
                    "a {} process stands between this command and the nearest known session",
                    Agent::title(agent)
                ));
            }
            (Ancestor::Stranger(agent), _) => stranger = stranger.or(Some(agent)),
            (Ancestor::Other, _) => {}
        }
    }
    let mut claims: Vec<&Claim> = claims.iter().collect();
    // Ignore variables that have leaked out of their session, as into a tmux server. Keep them under an agent process
    // whose session is unknown, or that agent's command would look like a person's.
    claims.retain(|claim| stranger.is_some() || !is_leaked(finder, claim));
    candidates.retain(|candidate| claims.iter().any(|claim| claim.agent == candidate.agent));
    match claims[..] {
        [] => Ok(None),
        [only] => {
            let mut caller = only.caller("the only claim")?;
            // Inside a sandbox the client's process is hidden, but its registry entry can still be read.
            for registry in &registries {
                match only.pid.map_or(Ok(None), |pid| registry.entry(pid)) {
                    Ok(Some(client)) if client.session == caller.id && client.liveness != Liveness::Dead => {
                        return Ok(Some(Caller { client: Some(client), torn_entry: None, ..caller }));
                    }
                    Ok(_) => {}
                    Err(error) => caller.torn_entry = registry.torn_entry(&error),
                }
            }
            Ok(Some(caller))
        }
        _ => Err("the variables of several agents are set, and none is known to be the nearest".to_owned()),
    }
}

fn examine(
    agents: &[Agent],
    process: &Process,
    claims: &[Claim],
    registries: &[Registry],
    records: &[owners::OwnerFile],
) -> Result<Ancestor, String> {
    let pid = process.pid;
    let owner = |client: Client, evidence: &str| {
        let evidence = format!("{evidence} of ancestor process {pid}");
        Ancestor::Owner(Box::new(Caller {
            id: client.session.clone(),
            agent: client.agent,
            evidence,
            client: Some(client),
            torn_entry: None,
        }))
    };
    let mut named = claims.iter().find(|claim| claim.pid == Some(pid));
    let (mut unreadable, mut torn_entry) = (None, None);
    for registry in registries {
        match registry.entry(pid) {
            Ok(Some(client)) if client.liveness == Liveness::Alive => return Ok(owner(client, "the registry entry")),
            // The registry entry for this pid is stale, so a variable that names the pid meant an earlier process.
            Ok(Some(stale)) => named = named.filter(|claim| claim.agent != stale.agent),
            Ok(None) => {}
            Err(error) => {
                unreadable = Some(error.to_string());
                torn_entry = registry.torn_entry(&error);
            }
        }
    }
    for record in records.iter().filter(|record| record.pid == pid) {
        match record.read(agents) {
            Ok(client) if client.liveness != Liveness::Alive => {}
            Ok(client) if client.agent.facts().shares_process => {
                let claim = claims.iter().find(|claim| claim.agent == client.agent);
                let claim =
                    claim.ok_or_else(|| format!("{} process {pid} holds several sessions", client.agent.title()))?;
                if client.hooked && claim.id.as_ref() == Some(&client.session) {
                    return Ok(owner(client, "the owner record"));
                }
                named = Some(claim);
            }
            Ok(client) => return Ok(owner(client, "the owner record")),
            Err(error) => unreadable = Some(format!("the owner record of process {pid}: {error}")),
        }
    }
    let claim = match (named, unreadable) {
        (Some(claim), _) => claim,
        (None, Some(error)) => return Err(format!("an unreadable record could hide a nearer session: {error}")),
        (None, None) => {
            let Some(agent) = Agent::of_process(agents, process) else { return Ok(Ancestor::Other) };
            match claims.iter().find(|claim| claim.agent == agent && agent.facts().pid_variable.is_none()) {
                Some(claim) => claim,
                None => return Ok(Ancestor::Stranger(agent)),
            }
        }
    };
    // An agent started by another of the same kind has the outer session's id in its own environment, so that id does
    // not identify the inner session.
    let facts = claim.agent.facts();
    if facts.may_inherit_id && claim.id.is_some() && process::variable(pid, facts.id_variable) == claim.id {
        return Err(format!("{} was inherited by the nearest {} process", facts.id_variable, claim.agent.title()));
    }
    let caller = claim.caller(&format!("set by ancestor process {pid}"))?;
    Ok(Ancestor::Owner(Box::new(Caller { torn_entry, ..caller })))
}
