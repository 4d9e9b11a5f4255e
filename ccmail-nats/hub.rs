//! `ccmail link hub`: creating or updating a hub, and running its `nats-server`.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use async_nats::{Client, ConnectOptions, ServerAddr};
use ccmail::cli::link::Hub;
use ccmail::output::{Format, warn};
use ccmail::results::machine::HubLine;
use engine::failure::{Failure, Result};
use engine::hosts::invite::{Access, Login};
use engine::wording::{count, quote};
use mailbox_core::internal::Host;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::hub_folder::{CONFIGURATION, HubFolder, PID, USERS};
use crate::{connection, streams};

const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::UNSPECIFIED), 4222);
/// How long to wait for the server to start. A server reads its whole store before it listens.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const RELOAD_TIMEOUT: Duration = Duration::from_secs(10);
const LOOK_INTERVAL: Duration = Duration::from_millis(50);

pub async fn run(args: &Hub, format: Format) -> Result<()> {
    if let Some(host) = args.revoke.iter().find(|host| args.hosts.contains(host)) {
        return Err(
            Failure::usage(format!("{host} is both added and revoked")).hint("for a new invite, revoke it first")
        );
    }
    let mut folder = HubFolder::open(&args.folder)?;
    let running = connect_as(&folder, folder.administrator()).await;
    if running.is_some() && args.listen.is_some_and(|listen| Some(listen) != folder.hub.listen) {
        return Err(Failure::no("the hub is running at another address").hint("stop it first"));
    }
    set_addresses(&mut folder, args)?;
    let revoked = args.revoke.first().map(|host| folder.login(host)).transpose()?.flatten();
    args.revoke.iter().try_for_each(|host| folder.revoke(host))?;
    let added = folder.add(&args.hosts)?;
    folder.save()?;

    let mut server = None;
    let client = match (&args.creds, running) {
        (Some(path), _) => {
            let access = folder.access(folder.hub.url.clone(), read_login(path)?)?;
            let client = connection::connect(&access, ConnectOptions::new()).await;
            client.map_err(|failure| {
                failure.without_hints().hint("check --url and --creds. A private authority goes in DIR/ca.pem")
            })?
        }
        (None, Some(client)) => reload(&folder, added.first(), revoked).await.map(|()| client)?,
        (None, None) => server.insert(Server::start(&folder.path)?).connect(&folder).await?,
    };
    streams::provision(client, &folder.list()).await?;
    folder.write_invites()?;
    report(&folder, args, format)?;
    drop(folder);
    if let Some(server) = &mut server {
        while server.goes_on()? {
            tokio::time::sleep(4 * LOOK_INTERVAL).await;
        }
    }
    Ok(())
}

fn set_addresses(folder: &mut HubFolder, args: &Hub) -> Result<()> {
    let (is_new, hub) = (folder.hub.url.is_empty(), &mut folder.hub);
    if !is_new && hub.listen.is_some() == args.creds.is_some() {
        let kind =
            if args.creds.is_some() { "a hub with its own server" } else { "an existing server, and needs --creds" };
        return Err(Failure::usage(format!("that folder is for {kind}")).hint("use another folder for another hub"));
    }
    let listen = args.listen.or(hub.listen).or(args.creds.is_none().then_some(DEFAULT_ADDRESS));
    hub.url = match (&args.url, listen) {
        (Some(url), _) => url.clone(),
        (None, _) if !is_new && listen == hub.listen => hub.url.clone(),
        (None, Some(listen)) if listen.ip().is_unspecified() => {
            format!("tls://{}:{}", nix::unistd::gethostname().unwrap_or_default().to_string_lossy(), listen.port())
        }
        (None, Some(listen)) => format!("tls://{listen}"),
        (None, None) => return Err(Failure::usage("--creds needs --url, to say where the server is")),
    };
    hub.listen = listen;
    if listen.is_some_and(|listen| listen.port() == 0) {
        return Err(Failure::usage("--listen needs a fixed port, since the invites name it"));
    }
    let check = |url: &str| url.trim().parse::<ServerAddr>().map_err(|error| Failure::usage(format!("--url: {error}")));
    hub.url.split(',').try_for_each(|url| check(url).map(drop))
}

fn read_login(path: &Path) -> Result<Login> {
    let text = mailbox_core::text::decode(&session_core::read_small(path).map_err(Failure::at(path))?);
    match text.trim().split_once(':') {
        _ if text.contains("-----BEGIN") => Ok(Login::Credentials(text)),
        Some((user, password)) => Ok(Login::Password { user: user.to_owned(), password: password.to_owned() }),
        None => {
            Err(Failure::no(format!("{} is neither a NATS .creds file nor one line of USER:PASSWORD", path.display())))
        }
    }
}

/// Connects to the folder's own server. `None` if the server is not running or refuses `login`.
async fn connect_as(folder: &HubFolder, login: Login) -> Option<Client> {
    let mut address = folder.hub.listen?;
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    let access: Access = folder.access(format!("tls://{address}"), login).ok()?;
    connection::connect(&access, ConnectOptions::new()).await.ok()
}

/// Makes the running server reload its users. Waits until the server accepts the `added` host and refuses the `revoked`
/// login.
async fn reload(folder: &HubFolder, added: Option<&Host>, revoked: Option<Login>) -> Result<()> {
    let stale =
        || Failure::no("the running nats-server has not taken the new hosts").hint("stop the hub, and start it again");
    let pid = folder.read(PID)?.and_then(|text| text.trim().parse().ok()).filter(|pid| *pid > 1).ok_or_else(stale)?;
    kill(Pid::from_raw(pid), Signal::SIGHUP).map_err(|_| stale())?;
    let (added, started) = (added.map(|host| folder.login(host)).transpose()?.flatten(), Instant::now());
    for (login, is_wanted) in added.map(|login| (login, true)).into_iter().chain(revoked.map(|login| (login, false))) {
        while connect_as(folder, login.clone()).await.is_some() != is_wanted {
            if started.elapsed() > RELOAD_TIMEOUT {
                return Err(stale());
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
    }
    Ok(())
}

fn report(folder: &HubFolder, args: &Hub, format: Format) -> Result<()> {
    let (list, url) = (folder.list(), &folder.hub.url);
    let invites: Vec<String> = args.hosts.iter().map(|host| folder.invite_path(host).display().to_string()).collect();
    let mut text = format!("the hub is ready at {url}, with {}", count(list.hosts.len(), "host"));
    for (host, invite) in args.hosts.iter().zip(&invites) {
        text +=
            &format!("\ncopy {invite} to {host}, and run there: ccmail link join {}", quote(&format!("{host}.invite")));
    }
    if args.creds.is_some() && !(args.hosts.is_empty() && args.revoke.is_empty()) {
        warn(format!(
            "note: give the server exactly the users in {}, and reload it",
            folder.path.join(USERS).display()
        ));
    }
    Ok(format.print(&HubLine { url: url.to_string(), hosts: list.hosts, revoked: list.revoked, invites }, text)?)
}

/// A `nats-server` that ends with this process.
struct Server {
    child: Child,
    is_told_to_end: Arc<AtomicBool>,
}

impl Server {
    fn start(folder: &Path) -> Result<Server> {
        let is_told_to_end = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, Arc::clone(&is_told_to_end))?;
        }
        let mut command = Command::new("nats-server");
        let child =
            command.args(["-c", CONFIGURATION]).current_dir(folder).stdin(Stdio::null()).spawn().map_err(|error| {
                Failure::no(format!("cannot run nats-server: {error}"))
                    .hint("install the nats-server package, and check PATH: Debian puts it in /usr/sbin")
            })?;
        Ok(Server { child, is_told_to_end })
    }

    /// Whether the server should keep running: false after a signal to stop. Fails if the server has exited by itself.
    fn goes_on(&mut self) -> Result<bool> {
        let (status, is_told_to_end) = (self.child.try_wait()?, self.is_told_to_end.load(Ordering::Relaxed));
        match status {
            Some(status) if !is_told_to_end => Err(Failure::no(format!("nats-server ended with {status}"))
                .hint("its own words are above. If the port is taken, give another with --listen")),
            _ => Ok(!is_told_to_end),
        }
    }

    async fn connect(&mut self, folder: &HubFolder) -> Result<Client> {
        let started = Instant::now();
        while self.goes_on()? && started.elapsed() < START_TIMEOUT {
            if let Some(client) = connect_as(folder, folder.administrator()).await {
                return Ok(client);
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
        Err(Failure::no("nats-server has not started"))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill(Pid::from_raw(self.child.id() as i32), Signal::SIGINT);
            let _ = self.child.wait();
        }
    }
}
