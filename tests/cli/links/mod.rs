//! Mail between hosts. Tests that need `sshd`, `nats-server` or root are ignored unless asked for, as `.ci/run` does.

mod arrivals;
mod hostile;
#[cfg(feature = "nats")]
mod hub;
mod mail;
mod order;
mod outages;
mod sandboxes;
mod sessions;
mod settings;
mod ssh;
mod stranger;
mod trust;

use std::net::TcpListener;

use nix::unistd::Pid;
use serde_json::Value;

use crate::util::*;

/// Stands for `docker exec -i`. It fails while the file `cut` exists.
const CARRIER: &str = r#"[ ! -e "$HOME/cut" ] || { echo "No route to host" >&2; exit 255; }; exec env "$@""#;

/// A machine whose link's process ends with it.
pub struct Site(Home);

impl std::ops::Deref for Site {
    type Target = Home;

    fn deref(&self) -> &Home {
        &self.0
    }
}

impl Site {
    pub fn new() -> Site {
        Site(Home::new())
    }

    /// The process that serves `host`, or with an empty name the one that dials.
    pub fn link_process(&self, host: &str) -> Option<Pid> {
        let lease: Value =
            serde_json::from_slice(&std::fs::read(self.mailbox(&format!("link---{host}.armed"))).ok()?).ok()?;
        let pid = lease["pid"].as_i64()?;
        self.run(&format!("ps -o args= -p {pid}")).out.contains("ccmail link").then(|| Pid::from_raw(pid as i32))
    }

    pub fn kill_link(&self, host: &str) {
        if let Some(pid) = self.link_process(host) {
            let _ = nix::sys::signal::kill(pid, Signal::SIGKILL);
            until("the link's end", || self.link_process(host) != Some(pid));
        }
    }

    /// The row of `host` in `ccmail link`.
    pub fn link(&self, host: &str) -> Value {
        self.run("ccmail link --json").ok().json().into_iter().find(|row| row["host"] == host).unwrap_or_default()
    }

    #[track_caller]
    pub fn sees_up(&self, host: &str) {
        until("the link being up", || self.link(host)["state"] == "up");
    }

    /// Runs `ccmail link add` with `arguments`, through a carrier that leads to `far`.
    pub fn add(&self, far: &Home, arguments: &str) -> Ran {
        let mut command = self.cmd(&format!("ccmail link add {arguments} -- sh -c"));
        command.args([CARRIER, "carrier", &format!("HOME={}", far.path("").display())]).run()
    }

    pub fn executable(&self, relative: &str, script: &str) {
        self.write("script", format!("#!/bin/sh\n{script}\n"));
        // A file that this process had open might still be open in another test's child, and would then not run.
        self.sh(&format!("mkdir -p $(dirname {relative}) && cp script {relative} && chmod +x {relative}")).ok();
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.kill_link("");
    }
}

/// `laptop` dials `devbox`.
pub struct Pair {
    pub laptop: Site,
    pub devbox: Site,
}

impl Pair {
    /// `level` is what `devbox` may do on `laptop`.
    pub fn new(level: &str) -> Pair {
        let (laptop, devbox) = (Site::new(), Site::new());
        laptop.add(&devbox, &format!("devbox --as laptop --allow {level}")).ok();
        Pair { laptop, devbox }
    }

    pub fn cut(&self) {
        self.laptop.write("cut", "");
        self.devbox.kill_link("laptop");
        until("the link being down", || self.laptop.link("devbox")["state"] == "down");
    }

    pub fn mend(&self) {
        std::fs::remove_file(self.laptop.path("cut")).unwrap();
        self.laptop.sees_up("devbox");
    }
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Sends each way, asks, and moves a long body with the largest attachment. Both hosts may send.
pub fn exchange(Pair { laptop, devbox }: &Pair) {
    let (lead, api) = (laptop.watch("lead --json"), devbox.watch("api --json"));
    let mut ask = laptop.spawn(&mut laptop.cmd("ccsend api@devbox --as lead --ask why"));
    let question = until_some("the question", || api.json().pop());
    assert_eq!((&question["from"]["host"], &question["from"]["id"]), (&"laptop".into(), &"lead".into()));
    let id = question["id"].as_str().unwrap();
    devbox.run(&format!("ccsend lead@laptop --as api --re {id} because")).ok();
    assert_eq!((ask.wait(), ask.out()), (0, "because\n".to_owned()));
    assert_eq!(laptop.state(id), "answered");

    let (body, mut dice) = ("é\tline\n".repeat(30_000), Dice(1));
    let bytes: Vec<u8> = (0..16 << 20).map(|_| dice.below(256) as u8).collect();
    devbox.write("core dump", &bytes);
    let mut send = devbox.cmd("ccsend lead@laptop --as api --wait --file - --attach");
    send.arg("core dump").feed(body.as_bytes()).ok();
    let long = until_some("the long message", || lead.json().pop());
    assert!(long["body"] == body && std::fs::read(long["attachments"][0]["path"].as_str().unwrap()).unwrap() == bytes);
    assert_eq!(lead.json().len(), 1);
    until("both queues draining", || laptop.link("devbox")["waiting"] == 0 && devbox.link("laptop")["waiting"] == 0);
}
