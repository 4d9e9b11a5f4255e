//! The loop of a link's process, which moves records between the lines, the peers and this machine's commands.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant, SystemTime};

use engine::context::Context;
use engine::failure::{Failure, Result};
use engine::hosts::process::{RELEASE_TIMEOUT, link_holder};
use engine::hosts::requests::Request;
use engine::hosts::settings::{Carrier, Level, Link, LinkSettings};
use engine::notices::bell;
use engine::observer::Warning;
use engine::platform::{allow_many_open_files, is_remote};
use engine::powers::proving;
use engine::replacement::{Program, Resumption};
use mailbox_core::Mailbox;
use mailbox_core::internal::{Endpoint, Host, Lease, LeaseState, Rank, ReaderId, Signal, Switchboard, heartbeat};
use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use crate::answering::AnswerPool;
use crate::line::{Line, Need, Route, rejected};
use crate::open_calls::down;
use crate::peer::{Levels, Peer};
use crate::records::{Packet, Record};
use crate::wire::{Event, Wire};

/// A full queue blocks the reading threads, which bounds the memory that a flood of records can take.
const MAX_QUEUED_EVENTS: usize = 32;
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A direct connection to a far host is tested this often, and counts as dead after twice as long with no record.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
/// A peer, such as one of a hub's hosts, is dropped from memory after this long with nothing to do. A shorter time
/// would reset the far host's hourly quota early.
const FORGET_AFTER: Duration = Duration::from_secs(3600);

/// Which links a process looks after.
pub enum Role {
    /// Every link that this machine dials.
    Dialled,
    /// The one far host that has dialled this process, and that host's level if `link serve --allow` fixes the level.
    Served(Host, Option<Level>),
}

/// The far host that a line leads to, or `None` for the line to the hub.
type LineKey = Option<Host>;

pub struct Station {
    context: Context,
    mailbox: Mailbox,
    role: Role,
    settings: LinkSettings,
    settings_read_at: Option<SystemTime>,
    board: Switchboard,
    events: (SyncSender<Event>, Receiver<Event>),
    /// Wakes the loop when a command leaves a signal file. `None` where file events are not available, and the loop
    /// then polls for those files.
    watcher: Option<RecommendedWatcher>,
    answer_pool: AnswerPool,
    links: HashMap<Host, (LineKey, Levels)>,
    revoked: Vec<Host>,
    lines: BTreeMap<LineKey, Line>,
    /// When the direct line to each far host became ready.
    ready_at: HashMap<Host, Instant>,
    peers: HashMap<Host, Peer>,
    last_warning: String,
    /// Held for as long as the line to the hub exists, so that a command that leaves the hub can wait for the line to
    /// end.
    hub_lock: Option<File>,
    _lock: File,
    lease: Lease,
    address: Endpoint,
    token: ReaderId,
    program: Program,
}

pub fn event_queue() -> (SyncSender<Event>, Receiver<Event>) {
    sync_channel(MAX_QUEUED_EVENTS)
}

fn watch(board: &Switchboard, events: SyncSender<Event>) -> Option<RecommendedWatcher> {
    // If the queue is full, the event can be dropped: the loop is awake anyway, and looks for signals after each batch.
    let handle = move |_| drop(events.try_send(Event::Signalled));
    let config = Config::default().with_event_kinds(EventKindMask::CREATE | EventKindMask::MODIFY_NAME);
    let mut watcher = RecommendedWatcher::new(handle, config).ok()?;
    if is_remote(board.path()) {
        return None;
    }
    watcher.watch(board.path(), RecursiveMode::NonRecursive).ok()?;
    Some(watcher)
}

impl Station {
    /// Takes the link's lease and opens the station. `None` if another process holds the lease and outranks `rank`.
    pub fn open(
        context: &Context,
        role: Role,
        rank: Rank,
        events: (SyncSender<Event>, Receiver<Event>),
    ) -> Result<Option<Station>> {
        allow_many_open_files();
        let mailbox = context.create_mailbox()?;
        let address = if let Role::Served(host, _) = &role { host.outbox() } else { Endpoint::Dialler };
        proving::begin(&mailbox)?;
        let (mut holder, resumed) = (link_holder(rank), Resumption::of_this_process());
        if let Some(resumed) = &resumed {
            holder.token = resumed.token.clone();
        }
        let lease = mailbox.for_session(&address).lease_file().arm(&holder)?;
        if let Some(mut resumed) = resumed {
            resumed.release_old_lease();
        }
        let Some(lease) = lease else { return Ok(None) };
        if let Role::Served(host, _) = &role {
            // Wake the process that served this host's previous connection, so that it finds its lease gone and exits.
            mailbox.ring_link(host);
        }
        let (lock, board) = (mailbox.lock_links(&address, RELEASE_TIMEOUT)?, mailbox.switchboard()?);
        Ok(Some(Station {
            context: context.clone(),
            settings: LinkSettings::of(context),
            settings_read_at: None,
            watcher: watch(&board, events.0.clone()),
            answer_pool: AnswerPool::start(context, &mailbox, &events.0),
            mailbox,
            role,
            board,
            events,
            links: HashMap::new(),
            revoked: Vec::new(),
            lines: BTreeMap::new(),
            ready_at: HashMap::new(),
            peers: HashMap::new(),
            last_warning: String::new(),
            hub_lock: None,
            _lock: lock,
            lease,
            address,
            token: holder.token,
            program: Program::current(),
        }))
    }

    /// Gives the station the connection on which `host` has dialled this machine.
    pub fn take_line(&mut self, host: &Host, line: Line) {
        self.lines.insert(Some(host.clone()), line);
        self.ready_at.insert(host.clone(), Instant::now());
    }

    pub fn mailbox(&self) -> &Mailbox {
        &self.mailbox
    }

    pub fn has_lines(&self) -> bool {
        !self.lines.is_empty()
    }

    pub fn has_mail(&mut self) -> bool {
        self.peers.values_mut().any(Peer::has_mail)
    }

    /// Runs the loop until the lease is lost, a served connection ends, or `is_done` returns true at a heartbeat.
    pub fn run(&mut self, mut is_done: impl FnMut(&mut Station) -> bool) -> Result<()> {
        let mut next_beat = Instant::now();
        loop {
            match self.lease.state() {
                LeaseState::Held => {}
                LeaseState::Superseded => return Ok(()),
                LeaseState::Deleted => return Err(Failure::no("the mailbox was deleted")),
            }
            self.log_and_continue(Station::read_settings);
            if next_beat <= Instant::now() {
                next_beat = Instant::now() + heartbeat();
                self.log_and_continue(Station::beat);
                if is_done(self) {
                    return Ok(());
                }
            }
            if self.program.is_replaced() {
                self.log_and_continue(Station::start_replacement);
            }
            self.log_and_continue(Station::take_signals);
            let due = self.work().into_iter().chain(self.watcher.is_none().then(|| Instant::now() + POLL_INTERVAL));
            if matches!(self.role, Role::Served(..)) && self.lines.values().all(|line| line.ready().is_none()) {
                return Ok(());
            }
            let timeout = due.fold(next_beat, Instant::min).saturating_duration_since(Instant::now());
            let first = self.events.1.recv_timeout(timeout).ok();
            let batch: Vec<Event> = first.into_iter().chain(self.events.1.try_iter().take(MAX_QUEUED_EVENTS)).collect();
            for event in batch {
                self.log_and_continue(|station| station.handle(event));
            }
        }
    }

    /// Runs `act`, and logs a failure without ending the loop, since a fault such as a full disk may pass. The same
    /// failure is not logged twice in a row.
    fn log_and_continue(&mut self, act: impl FnOnce(&mut Station) -> Result<()>) {
        if let Err(failure) = act(self)
            && failure.message != self.last_warning
        {
            self.last_warning.clone_from(&failure.message);
            self.context.warn(Warning::Recovered(failure));
        }
    }

    /// Replaces this process's program with the upgraded one. Records that are lost meanwhile are sent again, as after
    /// any loss.
    fn start_replacement(&mut self) -> Result<()> {
        let _paused = match self.role {
            Role::Dialled => {
                // Drop the lines. The new program dials again, and so does the old program if the new one fails to
                // start.
                self.lines.clear();
                self.settings_read_at = None;
                None
            }
            // The new program inherits the connection, so no record may be half read or half written.
            Role::Served(..) => match self.lines.values().find_map(Line::ready).and_then(Wire::pause) {
                None => return Ok(()),
                paused => paused,
            },
        };
        let resumption = Resumption::new(self.address.clone(), self.token.clone(), None, None);
        self.program.start_replacement(resumption, Some(&self.lease))
    }

    fn read_settings(&mut self) -> Result<()> {
        let changed_at = self.settings.changed_at();
        // File times are coarse, so a second change could get the same time as a very recent one. A recent time is
        // therefore not remembered, and the settings are read again on the next pass.
        let is_recent = changed_at.is_some_and(|at| at.elapsed().is_ok_and(|age| age < Duration::from_millis(50)));
        if changed_at.is_some() && changed_at == self.settings_read_at {
            return Ok(());
        }
        self.settings_read_at = if is_recent { None } else { changed_at };
        let (mut routes, mut links) = (BTreeMap::new(), HashMap::new());
        if let (Role::Dialled, Some(membership)) = (&self.role, self.settings.membership().unwrap_or(None)) {
            routes.insert(None, Route::Hub(Box::new(membership.invite)));
            self.revoked = self.settings.hub_hosts().unwrap_or_default().revoked;
        }
        for (host, link) in self.settings.all() {
            let (key, Ok(Link { carrier, allow, sandboxed })) = (Some(host.clone()), link) else { continue };
            let levels = Levels { allow, sandboxed };
            match (&self.role, carrier) {
                (Role::Dialled, Carrier::Command { command, name, .. }) => {
                    routes.insert(key.clone(), Route::Command { command, name });
                    links.insert(host, (key, levels));
                }
                (Role::Dialled, Carrier::Nats) => {
                    links.insert(host, (None, levels));
                }
                (Role::Served(served, fixed), Carrier::Served { .. }) if *served == host => {
                    links.insert(host, (key, Levels { allow: fixed.unwrap_or(allow), ..levels }));
                }
                _ => {}
            }
        }
        self.lines.retain(|key, line| match &line.route {
            Some(route) => routes.get(key) == Some(route),
            None => !links.is_empty(),
        });
        for (key, route) in routes {
            self.lines.entry(key).or_insert_with(|| Line::to(route));
        }
        if !self.lines.contains_key(&None) {
            self.hub_lock = None;
        } else if self.hub_lock.is_none() {
            self.hub_lock = self.mailbox.lock_hub(RELEASE_TIMEOUT).ok();
        }
        self.peers.retain(|host, peer| {
            let Some((_, levels)) = links.get(host) else { return false };
            peer.set_levels(*levels);
            true
        });
        let known = std::mem::replace(&mut self.links, links);
        let is_new = |host: &&Host| !known.contains_key(host) && self.mailbox.has_open_arrivals(host);
        let with_arrivals: Vec<Host> = self.links.keys().filter(is_new).cloned().collect();
        for host in &with_arrivals {
            self.peer(host)?;
        }
        Ok(())
    }

    /// The peer for `host`, if this process has a link to `host`. A peer is loaded on first use, so a hub's unused
    /// hosts cost nothing.
    fn peer(&mut self, host: &Host) -> Result<Option<&mut Peer>> {
        let Some((key, levels)) = self.links.get(host) else { return Ok(None) };
        if !self.peers.contains_key(host) {
            let mut peer = Peer::load(&self.context, &self.mailbox, host, *levels)?;
            if self.lines.get(key).is_some_and(|line| line.ready().is_some()) {
                peer.connect();
            }
            self.peers.insert(host.clone(), peer);
        }
        Ok(self.peers.get_mut(host))
    }

    fn beat(&mut self) -> Result<()> {
        self.log_and_continue(|station| station.program.look(&station.context));
        self.lease.beat()?;
        if !self.board.in_place() {
            self.board = self.mailbox.switchboard()?;
            self.watcher = watch(&self.board, self.events.0.clone());
        }
        self.peers.retain(|_, peer| peer.is_in_place() && peer.idle_for() < FORGET_AFTER);
        let with_mail = self.mailbox.sessions_with_lines()?.into_iter().filter_map(|session| session.outbox_of());
        let hosts = with_mail.chain(self.lines.keys().flatten().cloned()).chain(self.peers.keys().cloned());
        for host in hosts.collect::<std::collections::BTreeSet<Host>>() {
            self.log_and_continue(|station| station.peer(&host)?.map_or(Ok(()), Peer::tidy));
            self.keep_alive(&host);
        }
        self.board.prune()?;
        bell::take_turn(&self.context, &self.mailbox)
    }

    /// Tests the direct line to `host`, since a connection can be half open for hours with no error.
    fn keep_alive(&mut self, host: &Host) {
        let key = Some(host.clone());
        let Some(((line, peer), ready_at)) =
            self.lines.get_mut(&key).zip(self.peers.get_mut(host)).zip(self.ready_at.get(host))
        else {
            return;
        };
        let silent_for = peer.heard_at().map_or(*ready_at, |at| at.max(*ready_at)).elapsed();
        if line.ready().is_some() && silent_for > 2 * KEEP_ALIVE {
            line.hang_up();
            self.disconnect(&key, &Failure::no("it stopped answering").hint("check that it is awake"));
        } else if line.ready().is_some() && peer.roster_age().is_none_or(|age| age > KEEP_ALIVE) {
            peer.ask_for_roster();
        }
    }

    fn take_signals(&mut self) -> Result<()> {
        for (host, signal) in self.board.take_signals(|host| self.links.contains_key(host))? {
            if let (Signal::Call(call, _), Some((None, _))) = (&signal, self.links.get(&host))
                && self.revoked.contains(&host)
            {
                let failure =
                    Failure::no("the hub has revoked it").hint(format!("on the hub: ccmail link hub DIR {host}"));
                self.board.answer(&host, call, &down(&failure))?;
                continue;
            }
            if let Some(line) = self.links.get(&host).and_then(|(key, _)| self.lines.get_mut(key)) {
                let is_probe = matches!(&signal, Signal::Call(_, request) if matches!(serde_json::from_slice(request), Ok(Request::Rest { .. })));
                line.hurry(if is_probe { Need::Standing } else { Need::Now });
            }
            self.log_and_continue(|station| station.peer(&host)?.map_or(Ok(()), |peer| peer.take_signal(signal)));
        }
        Ok(())
    }

    /// Does the work that is due on each line and for each peer, and returns when more work will be due.
    fn work(&mut self) -> Option<Instant> {
        for key in self.lines.keys().cloned().collect::<Vec<_>>() {
            if let Some(Err(failure)) =
                self.lines.get_mut(&key).map(|line| line.dial_if_due(&self.context, &self.events.0))
            {
                self.disconnect(&key, &failure);
            }
        }
        let (mut due, mut outcome) = (self.lines.values().filter_map(Line::due_at).min(), Ok(()));
        for (host, peer) in &mut self.peers {
            let Some((key, _)) = self.links.get(host) else { continue };
            let wire = self.lines.get(key).and_then(Line::ready);
            match peer.work(wire.map(|wire| wire.room())) {
                Ok(at) => due = due.into_iter().chain(at).min(),
                Err(failure) => outcome = Err(failure),
            }
            for packet in peer.out.drain(..) {
                let Some(wire) = wire else { continue };
                if key.is_some() {
                    wire.send(&packet);
                } else {
                    let record = Record::Carried { host: host.clone(), held_ms: 0 };
                    wire.send(&Packet { record, bytes: packet.encode() });
                }
            }
        }
        self.log_and_continue(|_| outcome);
        due
    }

    fn peers_on(&mut self, key: &LineKey) -> impl Iterator<Item = &mut Peer> {
        let links = &self.links;
        let is_on = move |host: &Host| links.get(host).is_some_and(|(on, _)| on == key);
        self.peers.iter_mut().filter(move |(host, _)| is_on(host)).map(|(_, peer)| peer)
    }

    fn disconnect(&mut self, key: &LineKey, failure: &Failure) {
        for peer in self.peers_on(key) {
            peer.disconnect(failure);
        }
        if matches!(self.role, Role::Dialled) {
            let what = key.as_ref().map_or("the hub".to_owned(), ToString::to_string);
            self.log_and_continue(|_| {
                Err(Failure { message: format!("{what} is down: {}", failure.message), ..failure.clone() })
            });
        }
    }

    fn line_with(&mut self, wire: u64) -> Option<(&LineKey, &mut Line)> {
        self.lines.iter_mut().find(|(_, line)| line.has_wire(wire))
    }

    fn handle(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Signalled => {}
            Event::Answered { host, call, answer } => {
                if let Some(peer) = self.peers.get_mut(&host) {
                    peer.send_answer(&call, &answer);
                }
            }
            Event::Closed { wire, fault } => {
                let context = self.context.clone();
                if let Some((key, line)) = self.line_with(wire) {
                    let key = key.clone();
                    if let Some(failure) = line.lose(&context, fault) {
                        self.disconnect(&key, &failure);
                    }
                }
            }
            Event::Packet { wire, packet } => {
                if let Some(key) = self.line_with(wire).map(|(key, _)| key.clone()) {
                    self.receive(&key, packet)?;
                }
            }
        }
        Ok(())
    }

    /// Handles a packet from line `key`. The line decides which host a record is from, so a far host cannot pose as
    /// another. Only on the hub's line does the record name the host, and this machine's own carrier writes that name.
    fn receive(&mut self, key: &LineKey, packet: Packet) -> Result<()> {
        let Some(line) = self.lines.get_mut(key) else { return Ok(()) };
        let (host, packet, held) = match (key, &packet.record) {
            (_, Record::Rejected { why, fix }) => {
                line.hang_up();
                self.disconnect(key, &rejected(why, fix));
                return Ok(());
            }
            (Some(_), Record::Ready { .. }) | (None, Record::Joined(_)) => {
                if line.greet() {
                    if let Some(host) = key {
                        self.ready_at.insert(host.clone(), Instant::now());
                    }
                    for peer in self.peers_on(key) {
                        peer.connect();
                    }
                    if let Some(host) = key {
                        self.keep_alive(host);
                    }
                    self.last_warning.clear();
                }
                let Record::Joined(hosts) = &packet.record else { return Ok(()) };
                return self.settings.set_hub_hosts(hosts);
            }
            (Some(host), _) => (host.clone(), packet, 0),
            (None, Record::Carried { host, held_ms }) if !self.revoked.contains(host) => {
                let Ok(Some(inner)) = Packet::read(&mut &packet.bytes[..]) else { return Ok(()) };
                (host.clone(), inner, *held_ms)
            }
            (None, _) => return Ok(()),
        };
        if self.links.get(&host).is_none_or(|(on, _)| on != key) || self.peer(&host)?.is_none() {
            return Ok(());
        }
        let peer = self.peers.get_mut(&host);
        peer.map_or(Ok(()), |peer| peer.receive(packet, Duration::from_millis(held), &self.answer_pool))
    }
}

impl Drop for Station {
    fn drop(&mut self) {
        if self.lease.state() == LeaseState::Held {
            let ended = Failure::no("the link's process has ended");
            for peer in self.peers.values_mut().filter(|peer| peer.is_up()) {
                peer.disconnect(&ended);
            }
        }
    }
}
