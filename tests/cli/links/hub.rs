//! The NATS carrier, against a real `nats-server` on loopback.

use std::net::TcpStream;

use super::{Pair, Site, exchange, free_port};
use crate::claude::Claude;
use crate::util::*;

struct Hub {
    home: Home,
    port: u16,
    process: Option<Running>,
}

impl Hub {
    fn new(hosts: &str) -> Hub {
        let mut hub = Hub { home: Home::new(), port: free_port(), process: None };
        hub.start(hosts);
        hub
    }

    fn start(&mut self, hosts: &str) {
        let line = format!("ccmail link hub hub --listen 127.0.0.1:{} {hosts}", self.port);
        self.process.insert(self.home.spawn(&mut self.home.cmd(line.trim_end()))).shows("the hub is ready");
    }

    fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.signal(Signal::SIGTERM);
            process.wait();
        }
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A new machine that has joined with the invite in `home`'s folder `hub`.
fn join(home: &Home, host: &str, level: &str) -> Site {
    let site = Site::new();
    site.write("invite", home.read(&format!("hub/{host}.invite")));
    site.run(&format!("ccmail link join invite --allow {level}")).ok();
    site
}

fn join_both(home: &Home) -> Pair {
    let pair = Pair { laptop: join(home, "laptop", "send"), devbox: join(home, "devbox", "send") };
    pair.laptop.sees_up("devbox");
    pair
}

#[test]
#[ignore = "needs nats-server"]
fn mail_flows_through_a_hub() {
    let hub = Hub::new("laptop devbox");
    exchange(&join_both(&hub.home));
}

#[test]
#[ignore = "needs nats-server"]
fn hosts_that_are_never_up_together_exchange_mail_and_its_receipt() {
    let hub = Hub::new("laptop devbox");
    let Pair { laptop, devbox } = &join_both(&hub.home);
    devbox.kill_link("");
    laptop.run(&format!("ccsend {}@devbox hi", uuid(1))).exits(1).says("devbox is down");
    let id = laptop.send(&format!("{}@devbox --force overnight", uuid(1)));
    let brief = laptop.send(&format!("{}@devbox --force --ttl 2 brief", uuid(1)));
    // Asking after a host that is down takes longer than the time to live.
    assert_eq!(laptop.link("devbox")["waiting"], 2);
    laptop.kill_link("");

    let mut api = devbox.watch(&format!("{} --json", uuid(1)));
    api.shows("overnight");
    until("the receipt", || devbox.mailbox(&format!("links/laptop.host/{id}.ended")).exists());
    devbox.heartbeats(&uuid(1));
    api.kill();
    devbox.kill_link("");
    let _lead = laptop.watch("lead");
    laptop.reaches(&id, "handed");
    laptop.reaches(&brief, "expired");
    assert_eq!(api.json().len(), 1);
}

#[test]
#[ignore = "needs nats-server"]
fn a_hub_that_lost_its_store_loses_no_mail() {
    let mut hub = Hub::new("laptop devbox");
    let Pair { laptop, devbox } = &join_both(&hub.home);
    devbox.kill_link("");
    let id = laptop.send(&format!("{}@devbox --force precious", uuid(1)));
    assert_eq!(laptop.link("devbox")["state"], "down");
    hub.stop();
    until("the reason", || laptop.link("devbox")["error"].to_string().contains("hub"));
    std::fs::remove_dir_all(hub.home.path("hub/store")).unwrap();
    hub.start("");
    let api = devbox.watch(&format!("{} --json", uuid(1)));
    laptop.sees_up("devbox");
    laptop.reaches(&id, "handed");
    assert_eq!(column(&api.json(), "body"), ["precious"]);
}

#[test]
#[ignore = "needs nats-server"]
fn a_running_hub_adds_and_revokes_hosts() {
    let hub = Hub::new("laptop devbox");
    let Pair { laptop, devbox } = &join_both(&hub.home);
    hub.home.run("ccmail link hub hub ci.example").ok().says("3 hosts");
    let runner = join(&hub.home, "ci.example", "reply");
    laptop.sees_up("ci.example");
    assert_eq!(runner.link("laptop")["allow"], "reply");

    let twin = Site::new();
    twin.write("invite", devbox.read("invite"));
    twin.run("ccmail link join invite").exits(1).says("another machine is connected to the hub as devbox");

    hub.home.run("ccmail link hub hub --revoke devbox").ok();
    until("the revocation", || laptop.run("ccsend @human@devbox hi").out.contains("revoked"));
    until("the refusal", || devbox.run("ccsend @human@laptop hi").out.contains("revoked"));
    runner.run("ccsend @human@laptop hi").ok();
}

#[test]
#[ignore = "needs nats-server"]
fn a_level_ends_with_the_host_or_the_hub_that_it_was_given_for() {
    let (first, second) = (Hub::new("laptop ci gone"), Hub::new("laptop ci"));
    let laptop = join(&first.home, "laptop", "reply");
    ["ci", "gone"].iter().for_each(|host| _ = laptop.run(&format!("ccmail link allow {host} read")).ok());
    first.home.run("ccmail link hub hub --revoke gone").ok();
    until("the revocation", || laptop.link("gone")["allow"] == "reply");
    laptop.write("invite", second.home.read("hub/laptop.invite"));
    laptop.run("ccmail link join invite").exits(1).says("on a hub already");
    laptop.run("ccmail link remove laptop").ok();
    laptop.run("ccmail link join invite").ok();
    assert_eq!(laptop.link("ci")["allow"], "reply");
}

#[test]
#[ignore = "needs nats-server"]
fn an_invite_is_free_once_its_machine_is_said_to_have_left() {
    let hub = Hub::new("devbox ci");
    let _devbox = join(&hub.home, "devbox", "send");
    let first = join(&hub.home, "ci", "reply");
    first.sees_up("devbox");
    first.run("ccmail link remove ci").ok().says("left the hub");
    let second = join(&hub.home, "ci", "reply");
    second.sees_up("devbox");

    nix::sys::signal::kill(second.link_process("").unwrap(), Signal::SIGSTOP).unwrap();
    second.run("ccmail link remove ci").exits(1).says("may still be connected").says("continue or end");
}

#[test]
#[ignore = "needs nats-server"]
fn leaving_a_hub_blames_no_process_for_a_lock_that_cannot_be_opened() {
    let hub = Hub::new("laptop devbox");
    let Pair { laptop, .. } = &join_both(&hub.home);
    laptop.sh("cd ~/.claude/mailbox/links && rm hub.lock && mkdir hub.lock").ok();
    laptop.run("ccmail link remove laptop").exits(1).says("may still be connected").says("ccmail doctor");
}

#[test]
#[ignore = "needs nats-server"]
fn mail_that_is_on_its_way_arrives_before_its_machine_leaves() {
    let hub = Hub::new("laptop devbox");
    let Pair { laptop, devbox } = &join_both(&hub.home);
    let api = devbox.watch("api --json");
    laptop.write("build.log", vec![b'x'; 2 << 20]);
    laptop.sh("ccsend api@devbox --attach build.log failed && ccmail link remove laptop").ok();
    api.shows("\"failed\"");
}

#[test]
#[ignore = "needs nats-server"]
fn a_receipt_goes_out_before_its_machine_leaves() {
    let hub = Hub::new("laptop devbox");
    let Pair { laptop, devbox } = &join_both(&hub.home);
    let id = devbox.send("@human@laptop hello");
    until("its arrival", || laptop.run("ccmail log").out.contains("hello"));
    let process = laptop.link_process("").unwrap();
    nix::sys::signal::kill(process, Signal::SIGSTOP).unwrap();
    laptop.run("ccmail inbox").ok().says("hello");
    let signals = || laptop.sh("ls .claude/mailbox/links/calls").out;
    let (before, mut leaving) = (signals(), laptop.spawn(&mut laptop.cmd("ccmail link remove laptop")));
    until("the command's signal", || signals() != before);
    nix::sys::signal::kill(process, Signal::SIGCONT).unwrap();
    assert_eq!(leaving.wait(), 0);
    devbox.reaches(&id, "handed");
}

#[test]
#[ignore = "needs nats-server"]
fn a_machine_that_leaves_reports_what_only_a_transcript_shows() {
    let hub = Hub::new("laptop devbox");
    let Pair { laptop, devbox } = &join_both(&hub.home);
    let lead = Claude::running(laptop, 1);
    let watcher = lead.watch();
    let id = devbox.send(&format!("{}@laptop hello", lead.id));
    let frame = watcher.shows("[end of message");
    devbox.reaches(&id, "handed");
    watcher.signal(Signal::SIGSTOP);
    lead.wake(&frame).reply("noted");
    laptop.run("ccmail link remove laptop").ok();
    assert_eq!(devbox.state(&id), "seen");
}

#[test]
#[ignore = "needs nats-server"]
fn a_damaged_outbox_keeps_no_machine_on_a_hub() {
    let hub = Hub::new("laptop devbox");
    let Pair { laptop, .. } = &join_both(&hub.home);
    laptop.sh("cd .claude/mailbox && rm -f link---devbox.inbox && mkdir link---devbox.inbox").ok();
    laptop.run("ccmail link remove laptop").ok().says("left the hub").says("link---devbox.inbox");
}

#[test]
#[ignore = "needs nats-server"]
fn leaving_a_hub_tells_of_the_mail_that_stays_behind() {
    let hub = Hub::new("laptop devbox");
    let Pair { laptop, devbox } = &join_both(&hub.home);
    devbox.kill_link("");
    laptop.send(&format!("{}@devbox --force precious", uuid(1)));
    let left = laptop.run("ccmail link remove laptop --json").ok().says("1 message may still be unseen");
    assert_eq!(left.json()[0]["waiting"], 1);
}

/// The invite is edited, as a host might in order to use its login under another's name.
#[test]
#[ignore = "needs nats-server"]
fn a_host_cannot_pass_for_another() {
    let hub = Hub::new("laptop devbox stranger");
    let (laptop, stranger) = (join(&hub.home, "laptop", "send"), Site::new());
    let invite = hub.home.read("hub/stranger.invite");
    stranger.write("invite", invite.replace(r#""host":"stranger""#, r#""host":"devbox""#));
    assert_ne!(stranger.read("invite"), invite);
    stranger.run("ccmail link join invite").exits(1);
    assert_eq!(laptop.link("devbox")["state"], "down");
}

#[test]
#[ignore = "needs nats-server"]
fn an_invite_works_as_people_save_it_and_a_damaged_one_is_named() {
    let hub = Hub::new("laptop");
    let (invite, site) = (hub.home.read("hub/laptop.invite"), Site::new());
    let utf16: Vec<u8> = format!("\u{feff}{invite}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [format!("\u{feff}{}\r\n\r\n", invite.trim()).into_bytes(), utf16] {
        site.cmd("ccmail link join -").feed(&saved).ok();
    }
    site.run("ccmail link remove laptop").ok().says("left the hub");
    site.cmd("ccmail link join -").feed(&invite.as_bytes()[..200]).exits(1).says("invite");
    let other = Hub::new("laptop");
    let misled = invite.replace(&hub.port.to_string(), &other.port.to_string());
    site.cmd("ccmail link join -").feed(misled.as_bytes()).exits(1).says("certificate");
    assert_eq!(site.run("ccmail link --json").ok().out, "");
}

#[test]
#[ignore = "needs nats-server"]
fn a_cluster_that_loses_a_node_loses_nothing() {
    let (home, ports) = (Home::new(), [(); 3].map(|()| (free_port(), free_port())));
    let urls = ports.map(|(port, _)| format!("nats://127.0.0.1:{port}")).join(",");
    let routes = ports.map(|(_, port)| format!("nats://127.0.0.1:{port}")).join(",");
    home.write("admin", "admin:secret\n");
    let provision = format!("ccmail link hub hub laptop devbox --creds admin --url {urls}");
    // With no server yet, this only writes the users.
    home.run(&provision).exits(1);
    let users = home.read("hub/users.conf").replacen('[', "[{user: admin, password: secret},", 1);
    let mut nodes = ports.map(|(port, route)| {
        let cluster = format!("cluster {{name: fleet, listen: 127.0.0.1:{route}, routes: [{routes}]}}");
        let own = format!("server_name: n{port}\nlisten: 127.0.0.1:{port}\njetstream {{store_dir: store{port}}}");
        home.write(&format!("{port}.conf"), format!("{own}\n{cluster}\nauthorization {{ {users} }}\n"));
        let node = home.spawn(&mut home.cmd(&format!("nats-server -c {port}.conf")));
        until("the node listening", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        node
    });
    until("the streams", || home.run(&provision).code == 0);
    let Pair { laptop, devbox } = &join_both(&home);
    let (api, mut last) = (devbox.watch("api --json"), String::new());
    let bodies: Vec<String> = (0..30).map(|number| format!("lead-{number}")).collect();
    for (number, body) in bodies.iter().enumerate() {
        if number == 15 {
            nodes[0].kill();
        }
        last = laptop.send(&format!("api@devbox --as lead --force {body}"));
    }
    laptop.reaches(&last, "handed");
    assert_nothing_lost(&api.json(), &bodies);
}

#[test]
fn a_missing_server_is_named() {
    let line = format!("ccmail link hub hub laptop --listen 127.0.0.1:{}", free_port());
    Home::new().cmd(&line).env("PATH", bin_dir()).run().exits(1).says("install the nats-server package");
}
