//! A Codex thread that its daemon is still loading gets a notice. The daemon may have the thread a moment later.

use std::fs::File;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::care::script;
use crate::util::*;

#[derive(Default)]
struct Daemon {
    has_thread: AtomicBool,
    turns_started: AtomicUsize,
}

impl Daemon {
    fn answer(&self, stream: UnixStream) -> Option<()> {
        let mut socket = tungstenite::accept(stream).ok()?;
        loop {
            let request: Value = serde_json::from_slice(&socket.read().ok()?.into_data()).ok()?;
            if request["method"] == "turn/start" {
                self.turns_started.fetch_add(1, Ordering::SeqCst);
            }
            let status = if self.has_thread.load(Ordering::SeqCst) { "idle" } else { "notLoaded" };
            let reply = json!({"id": request["id"], "result": {"thread": {"status": {"type": status}}}});
            socket.send(reply.to_string().into()).ok()?;
        }
    }
}

/// A thread with a watcher, which has been given a notice of one message and which the daemon has loaded since.
struct Announced {
    daemon: Arc<Daemon>,
    _held: (Running, File, UnixStream),
}

fn announced(home: &Home, thread: &str) -> Announced {
    let lock = File::open(home.write(&format!(".codex/thread-writer-locks/{thread}.lock"), "")).unwrap();
    lock.lock().unwrap();
    script(home, "codex", "touch \"$HOME/queued\"");
    std::fs::create_dir(home.path(".codex/app-server-control")).unwrap();
    let socket = home.path(".codex/app-server-control/app-server-control.sock");
    let listener = UnixListener::bind(&socket).unwrap();
    let daemon = Arc::new(Daemon::default());
    let served = daemon.clone();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let served = served.clone();
            std::thread::spawn(move || served.answer(stream));
        }
    });
    let front_end = UnixStream::connect(&socket).unwrap();
    let watcher = home.watch(&format!("{thread} --via codex"));
    home.send(&format!("{thread} hello"));
    until("the notice", || home.path("queued").exists());
    daemon.has_thread.store(true, Ordering::SeqCst);
    Announced { daemon, _held: (watcher, lock, front_end) }
}

#[test]
fn announced_mail_is_left_for_the_model_to_fetch() {
    let (home, thread) = (Home::new(), uuid(1));
    home.settings("redeliver_after = \"1h\"");
    let announced = announced(&home, &thread);
    home.heartbeats(&thread);
    assert_eq!(announced.daemon.turns_started.load(Ordering::SeqCst), 0);
    assert_eq!(home.run(&format!("ccmail inbox --as {thread} --json")).ok().field("redelivered"), "false");
}

#[test]
fn announced_mail_is_pushed_once_the_notice_has_been_ignored() {
    let (home, thread) = (Home::new(), uuid(1));
    home.settings("redeliver_after = \"1s\"");
    let announced = announced(&home, &thread);
    until("the mail's push", || announced.daemon.turns_started.load(Ordering::SeqCst) > 0);
}
