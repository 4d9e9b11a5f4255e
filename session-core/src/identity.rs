//! Who is calling.
//!
//! An environment variable names an ancestor, not the caller: an agent started from inside another inherits the outer
//! one's. So the ancestors are walked, nearest first, until one is known to own a session.

use crate::machine::variable;
use crate::process::{self, Process};
use crate::{Agent, Client, Liveness, Machine, claude, is_valid_id, owners};

#[derive(Clone, Debug)]
pub struct Caller {
    pub id: String,
    pub agent: Agent,
    pub evidence: String,
    /// The agent's own record of the session, if there is one.
    pub client: Option<Client>,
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

/// What the environment says about one agent.
struct Claim {
    agent: Agent,
    id: Option<String>,
    pid: Option<u32>,
}

impl Claim {
    fn gather(agent: Agent) -> Option<Claim> {
        let traits = agent.traits();
        let id = variable(traits.id_variable);
        let pid = traits.pid_variable.and_then(variable).and_then(|pid| pid.parse().ok());
        (id.is_some() || traits.marker_variable.and_then(variable).is_some()).then_some(Claim { agent, id, pid })
    }

    fn caller(&self, how: &str) -> Result<Caller, String> {
        let name = self.agent.traits().id_variable;
        match &self.id {
            Some(id) if is_valid_id(id) => {
                Ok(Caller { id: id.clone(), agent: self.agent, evidence: format!("{name}, {how}"), client: None })
            }
            Some(_) => Err(format!("{name} does not hold a valid session id")),
            None => Err(format!("this runs inside {}, which did not say in which session", self.agent.title())),
        }
    }
}

/// What one ancestor is.
enum Ancestor {
    Owner(Box<Caller>),
    /// An agent's process that left no trace in the environment. It hides any owner above it.
    Stranger(Agent),
    Other,
}

pub fn identify(machine: &Machine) -> Identity {
    let claims: Vec<Claim> = Agent::ALL.into_iter().filter_map(Claim::gather).collect();
    let mut candidates: Vec<Caller> = claims.iter().filter_map(|claim| claim.caller("unconfirmed").ok()).collect();
    match decide(machine, &claims, &mut candidates) {
        Ok(Some(caller)) => Identity::Session(Box::new(caller)),
        Ok(None) => Identity::Nobody,
        Err(reason) => Identity::CannotTell { reason, candidates },
    }
}

fn decide(machine: &Machine, claims: &[Claim], candidates: &mut Vec<Caller>) -> Result<Option<Caller>, String> {
    let records = owners::entries(machine).map_err(|error| format!("the owner records cannot be read: {error}"))?;
    let registries = claude::registries(machine);
    // With no claim and no record, no ancestor can turn out to be an owner.
    if claims.is_empty() && records.is_empty() && registries.is_empty() {
        return Ok(None);
    }
    let mut stranger = None;
    for process in process::ancestors() {
        match (examine(&process, claims, &registries, &records)?, stranger) {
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
    match claims {
        [] => Ok(None),
        [only] => {
            let mut caller = only.caller("the only claim")?;
            // Inside a sandbox the client's process is out of sight, and its registry entry is not.
            let entry = |pid| registries.iter().find_map(|home| claude::entry(home, pid).ok().flatten());
            caller.client = only
                .pid
                .and_then(entry)
                .filter(|client| client.session == caller.id && client.liveness != Liveness::Dead);
            Ok(Some(caller))
        }
        _ => Err("the variables of several agents are set, and none is known to be the nearest".to_owned()),
    }
}

fn examine(
    process: &Process,
    claims: &[Claim],
    registries: &[std::path::PathBuf],
    records: &[owners::Entry],
) -> Result<Ancestor, String> {
    let pid = process.pid;
    let owner = |client: Client, evidence: &str| {
        let evidence = format!("{evidence} of ancestor process {pid}");
        Ancestor::Owner(Box::new(Caller {
            id: client.session.clone(),
            agent: client.agent,
            evidence,
            client: Some(client),
        }))
    };
    let mut named = claims.iter().find(|claim| claim.pid == Some(pid));
    let mut unreadable = None;
    let mut stale = false;
    for home in registries {
        match claude::entry(home, pid) {
            Ok(Some(client)) if client.liveness == Liveness::Alive => return Ok(owner(client, "the registry entry")),
            Ok(entry) => stale |= entry.is_some(),
            Err(error) => unreadable = Some(error.to_string()),
        }
    }
    // The variable names this pid, and the registry shows that it meant an earlier process.
    named = named.filter(|claim| !(stale && claim.agent == Agent::Claude));
    for record in records.iter().filter(|record| record.pid == pid) {
        match record.read() {
            Ok(client) if client.liveness != Liveness::Alive => {}
            Ok(client) if client.agent.traits().shares_process => {
                let claim = claims.iter().find(|claim| claim.agent == client.agent);
                named = Some(
                    claim.ok_or_else(|| format!("{} process {pid} holds several sessions", client.agent.title()))?,
                );
            }
            Ok(client) => return Ok(owner(client, "the owner record")),
            Err(error) => unreadable = Some(format!("the owner record of process {pid}: {error}")),
        }
    }
    let claim = match (named, unreadable) {
        (Some(claim), _) => claim,
        (None, Some(error)) => return Err(format!("an unreadable record could hide a nearer session: {error}")),
        (None, None) => {
            let Some(agent) = Agent::of_process(process) else { return Ok(Ancestor::Other) };
            match claims.iter().find(|claim| claim.agent == agent && agent.traits().pid_variable.is_none()) {
                Some(claim) => claim,
                None => return Ok(Ancestor::Stranger(agent)),
            }
        }
    };
    // An agent started by another of its kind has the outer session's id in its own environment.
    let traits = claim.agent.traits();
    if traits.may_inherit_id && claim.id.is_some() && process::variable(pid, traits.id_variable) == claim.id {
        return Err(format!("{} was inherited by the nearest {} process", traits.id_variable, claim.agent.title()));
    }
    claim.caller(&format!("set by ancestor process {pid}")).map(|caller| Ancestor::Owner(Box::new(caller)))
}
