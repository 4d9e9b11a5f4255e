//! A second machine, and the link to it. All of its bytes go through this process, which can cut or swallow them.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::history::HOSTS;
use super::machine::{Machine, read_line};

const A_DAY_MS: i64 = 86_400_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Carrier {
    Command,
    /// It needs `nats-server`.
    Hub,
}

/// A process and all that it starts, which are killed when this is dropped.
struct Group(Child);

impl Group {
    fn start(command: &mut Command, stderr: impl Into<Stdio>) -> Group {
        Group(command.stderr(stderr).process_group(0).spawn().unwrap())
    }

    /// Kills it, and says whether it was still running.
    fn end(mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.0.id() as i32), Signal::SIGKILL);
        let _ = self.0.wait();
    }
}

struct Connection {
    /// The dialler's, and the hub's if it leads there.
    sockets: Vec<TcpStream>,
    is_half_open: Arc<AtomicBool>,
    /// The `ccmail link serve` that it leads to.
    serve: Option<Group>,
}

impl Connection {
    fn is_open(&self) -> bool {
        // Writing nothing fails once a socket has been shut down.
        (&self.sockets[0]).write(&[]).is_ok()
    }
}

pub struct Network<'a> {
    machines: &'a [Machine],
    carrier: Carrier,
    listener: TcpListener,
    is_cut: AtomicBool,
    is_closed: AtomicBool,
    connections: Mutex<Vec<Connection>>,
    /// Each machine's `ccmail link run`, if it dials.
    diallers: [Mutex<Option<Group>>; 2],
    hub: Mutex<Option<Group>>,
    hub_port: u16,
    /// The fault for the next `ccmail link serve`.
    serve_fault: Mutex<Option<String>>,
}

fn listen() -> TcpListener {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap()
}

fn port_of(listener: &TcpListener) -> u16 {
    listener.local_addr().unwrap().port()
}

/// Copies until either end closes. Once the connection is half open, nothing gets through, not even its end.
fn pump(mut from: impl Read + Send + 'static, mut to: impl Write + Send + 'static, ends: &Connection) {
    let is_half_open = Arc::clone(&ends.is_half_open);
    let sockets: Vec<TcpStream> = ends.sockets.iter().map(|socket| socket.try_clone().unwrap()).collect();
    std::thread::spawn(move || {
        let (mut buffer, is_half_open) = ([0; 8192], || is_half_open.load(Ordering::SeqCst));
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && (is_half_open() || to.write_all(&buffer[..length]).is_ok())
        {}
        if !is_half_open() {
            sockets.iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
        }
    });
}

impl<'a> Network<'a> {
    pub fn new(machines: &'a [Machine], carrier: Carrier) -> Network<'a> {
        machines[1].step_clock(A_DAY_MS);
        Network {
            machines,
            carrier,
            listener: listen(),
            is_cut: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
            connections: Mutex::default(),
            diallers: Default::default(),
            hub: Mutex::default(),
            hub_port: port_of(&listen()),
            serve_fault: Mutex::default(),
        }
    }

    /// Takes connections until [`Network::close`].
    pub fn accept(&self) {
        for socket in self.listener.incoming().take_while(|_| !self.is_closed.load(Ordering::SeqCst)).flatten() {
            let mut connections = self.connections.lock().unwrap();
            if !self.is_cut.load(Ordering::SeqCst) {
                connections.extend(self.connect(socket));
            }
        }
    }

    fn connect(&self, socket: TcpStream) -> Option<Connection> {
        let copy = |socket: &TcpStream| socket.set_nodelay(true).and_then(|()| socket.try_clone()).ok();
        let mut connection = Connection { sockets: vec![copy(&socket)?], is_half_open: Arc::default(), serve: None };
        if self.carrier == Carrier::Hub {
            let hub = TcpStream::connect((Ipv4Addr::LOCALHOST, self.hub_port)).ok()?;
            connection.sockets.push(copy(&hub)?);
            pump(copy(&socket)?, copy(&hub)?, &connection);
            pump(hub, socket, &connection);
        } else {
            let mut command = self.machines[1].command("ccmail link serve");
            command.envs(self.serve_fault.lock().unwrap().take().map(|fault| ("CCMAIL_FAULT", fault)));
            let mut serve = Group::start(command.stdin(Stdio::piped()), Stdio::null());
            pump(copy(&socket)?, serve.0.stdin.take()?, &connection);
            pump(serve.0.stdout.take()?, socket, &connection);
            connection.serve = Some(serve);
        }
        Some(connection)
    }

    /// Links the machines, each of which may send to the other.
    pub fn link(&self) {
        let succeed = |command: &mut Command| {
            let output = command.output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        };
        if self.carrier == Carrier::Hub {
            self.restart_hub();
            for (machine, host) in self.machines.iter().zip(HOSTS) {
                let invite = self.machines[0].path(&format!("hub/{host}.invite"));
                succeed(machine.command("ccmail link join --allow send").arg(invite));
            }
        } else {
            let dial =
                format!("exec 3<>/dev/tcp/127.0.0.1/{}; /bin/cat <&3 & exec /bin/cat >&3", port_of(&self.listener));
            let add = format!("ccmail link add {} --as {} --allow send -- /bin/bash -c", HOSTS[1], HOSTS[0]);
            succeed(self.machines[0].command(&add).arg(dial));
        }
        (0..HOSTS.len()).for_each(|site| _ = self.restart_link(site, None));
    }

    /// Kills the hub, deletes its store, and starts it again.
    pub fn restart_hub(&self) {
        let (mut hub, machine) = (self.hub.lock().unwrap(), &self.machines[0]);
        if self.carrier != Carrier::Hub {
            return;
        }
        if hub.take().is_some() {
            // The server is no child of this process, so its end shows only as its port closing.
            while TcpStream::connect((Ipv4Addr::LOCALHOST, self.hub_port)).is_ok() {}
            std::fs::remove_dir_all(machine.path("hub/store")).unwrap();
        }
        let addresses =
            format!("--listen 127.0.0.1:{} --url tls://127.0.0.1:{}", self.hub_port, port_of(&self.listener));
        let mut command = machine.command(&format!("ccmail link hub hub {} {addresses} --json", HOSTS.join(" ")));
        command.env("PATH", "/usr/bin:/usr/sbin:/usr/local/bin");
        let log = machine.path("hub.log");
        let started = hub.insert(Group::start(&mut command, File::create(&log).unwrap()));
        let is_ready = read_line(started.0.stdout.as_mut().unwrap()).is_some();
        assert!(is_ready, "the hub did not start:\n{}", std::fs::read_to_string(log).unwrap());
    }

    /// Kills a machine's link process. The next one has `fault`. Returns whether one was running.
    pub fn restart_link(&self, site: usize, fault: Option<&str>) -> bool {
        if self.carrier == Carrier::Command && site == 1 {
            *self.serve_fault.lock().unwrap() = fault.map(str::to_owned);
            let mut connections = self.connections.lock().unwrap();
            let served = connections.iter_mut().filter_map(|connection| connection.serve.take());
            return served.map(Group::end).filter(|&was_running| was_running).count() > 0;
        }
        let (mut dialler, mut command) =
            (self.diallers[site].lock().unwrap(), self.machines[site].command("ccmail link run"));
        let was_running = dialler.take().is_some_and(Group::end);
        *dialler = Some(Group::start(command.envs(fault.map(|fault| ("CCMAIL_FAULT", fault))), Stdio::null()));
        was_running
    }

    /// Ends every connection, and refuses new ones until [`Network::mend`]. Returns whether any was open.
    pub fn cut(&self) -> bool {
        self.is_cut.store(true, Ordering::SeqCst);
        let mut was_open = false;
        for connection in self.connections.lock().unwrap().drain(..) {
            was_open |= connection.is_open();
            connection.sockets.iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
        }
        was_open
    }

    pub fn is_connected(&self) -> bool {
        self.connections.lock().unwrap().iter().any(Connection::is_open)
    }

    pub fn mend(&self) {
        self.is_cut.store(false, Ordering::SeqCst);
    }

    /// From now on, the present connections carry nothing, and neither end is told. Returns whether any was open.
    pub fn half_open(&self) -> bool {
        let connections = self.connections.lock().unwrap();
        connections.iter().for_each(|one| one.is_half_open.store(true, Ordering::SeqCst));
        connections.iter().any(Connection::is_open)
    }

    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        self.cut();
        let _ = TcpStream::connect(self.listener.local_addr().unwrap());
    }
}
