//! A hub's folder: the hosts and their passwords, and the configuration and invites that are generated from them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use engine::failure::{Failure, Result};
use engine::hosts::invite::{Access, INVITE_VERSION, Invite, Login};
use engine::hosts::settings::{HubHosts, save};
use mailbox_core::internal::Host;
use mailbox_core::text::decode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use session_core::{is_absent, read_small};

use crate::subjects;

/// The most hosts that a hub can have, because the list of hosts must fit in one record.
const MAX_HOSTS: usize = 4000;
const STATE: &str = "hub.json";
pub const CONFIGURATION: &str = "nats-server.conf";
pub const PID: &str = "nats-server.pid";
pub const USERS: &str = "users.conf";
const CERTIFICATE: &str = "certificate.pem";
const KEY: &str = "key.pem";
/// The file in which the user can put the CA certificate of an existing cluster.
const AUTHORITY: &str = "ca.pem";
/// The name in the hub's certificate. Invites pin the certificate, so the name need not match the hub's address, and
/// the hub can move.
const SERVER_NAME: &str = "ccmail-hub";
/// The administrator's user name. No host can have this name, because no host's name starts with an underscore.
const ADMINISTRATOR: &str = "_admin";

#[derive(Default, Serialize, Deserialize)]
pub struct Hub {
    pub url: String,
    /// The address of the hub's own server. `None` if the hub uses an existing server or cluster.
    pub listen: Option<SocketAddr>,
    password: String,
    /// Each host's password.
    hosts: BTreeMap<Host, String>,
    revoked: BTreeSet<Host>,
}

pub struct HubFolder {
    pub path: PathBuf,
    pub hub: Hub,
    _lock: File,
}

fn new_password() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

impl HubFolder {
    /// Locks and loads the folder, waiting for any other command that is changing the folder.
    pub fn open(path: &Path) -> Result<HubFolder> {
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(Failure::at(path))?;
        let lock = File::open(path).and_then(|folder| folder.lock().map(|()| folder)).map_err(Failure::at(path))?;
        let hub = Hub { password: new_password(), ..Hub::default() };
        let mut folder = HubFolder { path: path.to_owned(), hub, _lock: lock };
        if let Some(text) = folder.read(STATE)? {
            folder.hub = serde_json::from_str(&text).map_err(|error| {
                Failure::no(format!("{}: {error}", path.join(STATE).display()))
                    .hint("restore that file, or delete it and give every host its new invite")
            })?;
        }
        Ok(folder)
    }

    pub fn read(&self, name: &str) -> Result<Option<String>> {
        let path = self.path.join(name);
        match read_small(&path) {
            Err(error) if is_absent(&error) => Ok(None),
            other => Ok(Some(decode(&other.map_err(Failure::at(&path))?))),
        }
    }

    fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.path.join(name);
        if self.read(name)?.is_some_and(|old| old == text) {
            return Ok(());
        }
        save(&path, text.as_bytes()).map_err(Failure::at(&path))
    }

    /// Adds `hosts`, and returns those that the hub did not already have.
    pub fn add(&mut self, hosts: &[Host]) -> Result<Vec<Host>> {
        let new: Vec<Host> = hosts.iter().filter(|host| !self.hub.hosts.contains_key(host)).cloned().collect();
        self.hub.hosts.extend(new.iter().map(|host| (host.clone(), new_password())));
        self.hub.revoked.retain(|host| !new.contains(host));
        if self.hub.hosts.len() + self.hub.revoked.len() > MAX_HOSTS {
            return Err(Failure::no(format!("a hub has at most {MAX_HOSTS} hosts, with the revoked ones")));
        }
        Ok(new)
    }

    pub fn revoke(&mut self, host: &Host) -> Result<()> {
        if self.hub.hosts.remove(host).is_none() && !self.hub.revoked.contains(host) {
            return Err(
                Failure::no(format!("{host} is no host of this hub")).hint("its hosts are the folder's .invite files")
            );
        }
        self.hub.revoked.insert(host.clone());
        Ok(())
    }

    pub fn list(&self) -> HubHosts {
        HubHosts {
            hosts: self.hub.hosts.keys().cloned().collect(),
            revoked: self.hub.revoked.iter().cloned().collect(),
        }
    }

    /// Saves the hosts, and writes the server's configuration. For an existing server, writes only the list of users.
    pub fn save(&self) -> Result<()> {
        self.write(STATE, &serde_json::to_string_pretty(&self.hub).map_err(Failure::no)?)?;
        let user = |(host, password): (&Host, &String)| json!({"user": host, "password": password, "permissions": subjects::permissions(host)});
        let mut users: Vec<Value> = self.hub.hosts.iter().map(user).collect();
        let Some(listen) = self.hub.listen else {
            return self.write(USERS, &format!("users: {:#}\n", json!(users)));
        };
        if self.read(CERTIFICATE)?.is_none() {
            let made = rcgen::generate_simple_self_signed([SERVER_NAME.to_owned()]).map_err(Failure::no)?;
            self.write(KEY, &made.signing_key.serialize_pem())?;
            self.write(CERTIFICATE, &made.cert.pem())?;
        }
        users.push(json!({"user": ADMINISTRATOR, "password": self.hub.password}));
        // The paths are relative to the folder, where the server runs, so no user's path needs escaping here.
        let configuration = json!({
            "listen": listen, "pid_file": PID, "jetstream": {"store_dir": "store"},
            "tls": {"cert_file": CERTIFICATE, "key_file": KEY}, "authorization": {"users": users},
        });
        self.write(CONFIGURATION, &format!("{configuration:#}\n"))
    }

    pub fn access(&self, url: String, login: Login) -> Result<Access> {
        let is_own = self.hub.listen.is_some();
        let certificate = self.read(if is_own { CERTIFICATE } else { AUTHORITY })?;
        Ok(Access { url, login, certificate, server_name: is_own.then(|| SERVER_NAME.to_owned()) })
    }

    pub fn administrator(&self) -> Login {
        Login::Password { user: ADMINISTRATOR.to_owned(), password: self.hub.password.clone() }
    }

    /// The login of `host`: the file `HOST.creds` if the user has put one in the folder, or else the host's password. A
    /// cluster that takes no passwords needs such a file.
    pub fn login(&self, host: &Host) -> Result<Option<Login>> {
        let Some(password) = self.hub.hosts.get(host) else { return Ok(None) };
        let by_password = Login::Password { user: host.to_string(), password: password.clone() };
        Ok(Some(self.read(&format!("{host}.creds"))?.map_or(by_password, Login::Credentials)))
    }

    pub fn invite_path(&self, host: &Host) -> PathBuf {
        self.path.join(format!("{host}.invite"))
    }

    pub fn write_invites(&self) -> Result<()> {
        for host in self.hub.hosts.keys().chain(&self.hub.revoked) {
            let Some(login) = self.login(host)? else {
                // A revoked host's invite no longer works, so a failure to delete the invite does no harm.
                let _ = std::fs::remove_file(self.invite_path(host));
                continue;
            };
            let access = self.access(self.hub.url.clone(), login)?;
            let invite = Invite { ccmail_invite: INVITE_VERSION, host: host.clone(), access };
            self.write(&format!("{host}.invite"), &(serde_json::to_string(&invite).map_err(Failure::no)? + "\n"))?;
        }
        Ok(())
    }
}
