//! The settings of this machine's links. They are kept outside the mailbox, so that a sandbox cannot write them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mailbox_core::internal::{Host, MachineId};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use session_core::{StateEntry, is_absent, read_small, write_private};

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::hosts::invite::Invite;
use crate::next_step::NextStep;

/// The names of the hub's files start with an underscore, which no host's name does, so they cannot clash.
const HUB: &str = "_hub.json";
const HUB_HOSTS: &str = "_hub-hosts.json";
/// The hint to give when two machines have the same machine id.
pub const IF_CLONED: &str = "if one machine is a copy of the other, delete ~/.local/state/ccmail/machine-id on it";

/// What a host may do here. Each level includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    #[default]
    Reply,
    Send,
    Read,
}

impl std::str::FromStr for Level {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Level, String> {
        serde_json::from_value(text.into()).map_err(|_| "give reply, send or read".to_owned())
    }
}

impl std::fmt::Display for Level {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "carrier", rename_all = "snake_case")]
pub enum Carrier {
    /// This machine dials `machine` by running `command`. The other machine knows this machine as `name`.
    Command {
        command: Vec<String>,
        name: Host,
        machine: MachineId,
    },
    /// The other machine dials. If `machine` is `None`, the next machine that dials in under this name is accepted.
    Served {
        machine: Option<MachineId>,
        /// Whether the command that the other machine runs here fixes the level, so that `link allow` cannot change it.
        is_fixed: bool,
    },
    Nats,
    /// A link that was removed.
    /// Without this marker, the host would become a link again by dialling in or by being on the hub.
    Removed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    #[serde(flatten)]
    pub carrier: Carrier,
    pub allow: Level,
    /// What this machine's sandboxed sessions may do on the other host.
    #[serde(default)]
    pub sandboxed: Level,
}

impl Link {
    /// A link over `carrier` that keeps the levels of `known`, the link that it replaces.
    /// `allow` overrides the old `allow`.
    pub fn replacing(known: Option<&Link>, carrier: Carrier, allow: Option<Level>) -> Link {
        let allow = allow.or(known.map(|link| link.allow)).unwrap_or_default();
        Link { carrier, allow, sandboxed: known.map(|link| link.sandboxed).unwrap_or_default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub invite: Invite,
    /// The level for each of the hub's hosts that has no level of its own.
    pub allow: Level,
}

/// The folder that holds the links' settings.
#[derive(Clone, Debug)]
pub struct LinkSettings {
    folder: PathBuf,
}

impl LinkSettings {
    pub fn of(context: &Context) -> LinkSettings {
        LinkSettings { folder: context.machine().config_dir().join("links") }
    }

    /// The settings folder's modification time, which changes whenever a setting does.
    pub fn changed_at(&self) -> Option<std::time::SystemTime> {
        self.folder.metadata().and_then(|folder| folder.modified()).ok()
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let path = self.folder.join(name);
        let bytes = match read_small(&path) {
            Err(error) if is_absent(&error) => return Ok(None),
            other => other.map_err(Failure::at(&path))?,
        };
        serde_json::from_str(&mailbox_core::text::decode(&bytes)).map_err(|error| {
            Failure::no(format!("{}: {error}", path.display())).hint("delete that file, and make the link again")
        })
    }

    fn write<T: Serialize>(&self, name: &str, value: Option<&T>) -> Result<()> {
        let path = self.folder.join(name);
        match value {
            Some(value) => save(&path, &serde_json::to_vec_pretty(value).map_err(Failure::no)?),
            None => std::fs::remove_file(&path).or_else(|error| if is_absent(&error) { Ok(()) } else { Err(error) }),
        }
        .map_err(Failure::at(&path))
    }

    pub fn membership(&self) -> Result<Option<Membership>> {
        self.read(HUB)
    }

    pub fn set_membership(&self, membership: Option<&Membership>) -> Result<()> {
        self.write(HUB, membership)
    }

    pub fn hub_hosts(&self) -> Result<HubHosts> {
        Ok(self.read(HUB_HOSTS)?.unwrap_or_default())
    }

    pub fn set_hub_hosts(&self, hosts: &HubHosts) -> Result<()> {
        if self.hub_hosts().is_ok_and(|known| known == *hosts) {
            return Ok(());
        }
        // A revoked host's name may be given to another machine, which must not inherit a raised level.
        let usual = self.membership().unwrap_or(None).map(|membership| membership.allow).unwrap_or_default();
        self.forget_levels(&hosts.revoked, |link| link.allow > usual || link.sandboxed > Level::Reply)?;
        self.write(HUB_HOSTS, Some(hosts))
    }

    /// Deletes the levels that are set for the hub's `hosts`, for each host whose link matches `is_unwanted`.
    pub fn forget_levels(&self, hosts: &[Host], is_unwanted: impl Fn(&Link) -> bool) -> Result<()> {
        let has_one = |host: &&Host| matches!(self.own(host), Ok(Some(link)) if link.carrier == Carrier::Nats && is_unwanted(&link));
        hosts.iter().filter(has_one).try_for_each(|host| self.set(host, None))
    }

    pub fn set(&self, host: &Host, link: Option<&Link>) -> Result<()> {
        self.write(&format!("{host}.json"), link)
    }

    /// Every other host of the hub, at the default level.
    /// Revoked hosts are included, so that a send to a revoked host can say why it fails.
    pub fn through_hub(&self) -> Result<BTreeMap<Host, Link>> {
        let Some(Membership { invite, allow }) = self.membership()? else { return Ok(BTreeMap::new()) };
        let HubHosts { hosts, revoked } = self.hub_hosts()?;
        let others = hosts.into_iter().chain(revoked).filter(|host| *host != invite.host);
        Ok(others.map(|host| (host, Link::replacing(None, Carrier::Nats, Some(allow)))).collect())
    }

    pub fn is_on_hub(&self, host: &Host) -> Result<bool> {
        Ok(self.through_hub()?.contains_key(host))
    }

    /// The settings in `host`'s own file, without the hub's defaults.
    pub fn own(&self, host: &Host) -> Result<Option<Link>> {
        self.read(&format!("{host}.json"))
    }

    pub fn link(&self, host: &Host) -> Result<Option<Link>> {
        let own = self.own(host)?;
        let needs_hub = own.as_ref().is_none_or(|own| own.carrier == Carrier::Nats);
        Ok(merged(own, if needs_hub { self.through_hub()?.remove(host) } else { None }))
    }

    /// Every link. A host whose file cannot be read gets an error, and the other hosts are unaffected. If the hub's
    /// files cannot be read, the hub's hosts are left out.
    pub fn all(&self) -> BTreeMap<Host, Result<Link>> {
        let mut links: BTreeMap<Host, Result<Link>> =
            self.through_hub().into_iter().flatten().map(|(host, link)| (host, Ok(link))).collect();
        for entry in std::fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let Some(host) = name.strip_suffix(".json").and_then(|host| host.parse().ok()) else { continue };
            let by_hub = links.remove(&host).and_then(Result::ok);
            if let Some(link) = self.read(&name).map(|own| merged(own, by_hub)).transpose() {
                links.insert(host, link);
            }
        }
        links
    }

    /// Whether this machine has anything to dial.
    pub fn dials(&self) -> bool {
        let is_dialled = |link: &Result<Link>| matches!(link, Ok(Link { carrier: Carrier::Command { .. }, .. }));
        self.folder.join(HUB).exists() || self.all().values().any(is_dialled)
    }
}

fn merged(own: Option<Link>, by_hub: Option<Link>) -> Option<Link> {
    match own {
        Some(Link { carrier: Carrier::Removed, .. }) => None,
        Some(own @ Link { carrier: Carrier::Nats, .. }) => by_hub.and(Some(own)),
        own => own.or(by_hub),
    }
}

/// Writes a private file and syncs it to disk. A link that vanished in a power loss would strand its mail.
pub fn save(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    write_private(path, &[bytes])?;
    [path, path.parent().unwrap_or(path)]
        .into_iter()
        .try_for_each(|path| mailbox_core::filesystem::sync_all(&std::fs::File::open(path)?))
}

/// The id that tells this machine from another of the same name. The id is stored apart from the settings, because
/// people copy settings between machines.
pub fn machine_id(context: &Context) -> Result<MachineId> {
    let path = context.machine().state_path(StateEntry::MachineId);
    let known = || std::fs::read_to_string(&path).ok()?.trim().parse().ok();
    if let Some(id) = known() {
        return Ok(id);
    }
    let id = MachineId::random();
    save(&path, id.as_str().as_bytes()).map_err(Failure::at(&path))?;
    Ok(known().unwrap_or(id))
}

/// Parses a host name as a person types it, ignoring case.
pub fn parse_host(text: &str) -> std::result::Result<Host, String> {
    text.to_ascii_lowercase().parse().map_err(|error: mailbox_core::Error| error.to_string())
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HubHosts {
    pub hosts: Vec<Host>,
    pub revoked: Vec<Host>,
}

pub fn no_such_link(host: &Host) -> Failure {
    Failure::no(format!("{host} is not a link")).next("list the links with", NextStep::ListLinks)
}

/// The command that gives this machine's sandboxed sessions `level` on `host`.
pub fn raise_command(host: &Host, level: Level) -> String {
    format!("ccmail link allow {host} {level} --sandboxed")
}
