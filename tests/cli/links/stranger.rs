//! A far side whose every record the test writes.

use std::io::{BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use links::records::{Packet, Record};
use serde_json::{Value, json};
use xxhash_rust::xxh64::xxh64;

use super::Site;

/// A connection on which the test speaks for the host `stranger`.
pub struct Stranger {
    serve: Child,
    output: BufReader<ChildStdout>,
}

fn encode(record: &Value, bytes: &[u8]) -> Vec<u8> {
    let content = [record.to_string().as_bytes(), b"\n", bytes].concat();
    [format!("\x1eccmail-link/1 {} {:016x}\n", content.len(), xxh64(&content, 0)).as_bytes(), &content].concat()
}

pub fn offer(id: &str, to: &str, body: &str) -> Value {
    json!({
        "record": "offer", "id": id, "route": {"to": to}, "from": {"id": "api", "label": "api"},
        "overtakes": false, "size": body.len(), "attachments": [], "hash": xxh64(body.as_bytes(), 0),
        "age_ms": 0, "hops": 0, "looping": false, "quiet": false, "maybe_shown": false,
    })
}

impl Stranger {
    /// It calls itself `devbox`, which its forced command overrules.
    pub fn dial(site: &Site, level: &str) -> Stranger {
        let mut command = site.cmd(&format!("ccmail link serve --peer stranger --allow {level}"));
        let mut serve = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut stranger = Stranger { output: BufReader::new(serve.stdout.take().unwrap()), serve };
        stranger.say(&json!({"record": "introduce", "name": "devbox", "machine": "aaaaaaaaaaaa", "aim": "mail"}), b"");
        stranger.hear(|record| matches!(record, Record::Ready { .. }));
        stranger
    }

    pub fn say(&mut self, record: &Value, bytes: &[u8]) {
        self.serve.stdin.as_mut().unwrap().write_all(&encode(record, bytes)).unwrap();
    }

    pub fn hear(&mut self, is_wanted: impl Fn(&Record) -> bool) -> Record {
        std::iter::repeat_with(|| Packet::read(&mut self.output).unwrap().unwrap().record).find(is_wanted).unwrap()
    }

    /// Waits until all that was said has been dealt with, and gives what was heard meanwhile.
    pub fn catch_up(&mut self) -> Vec<Record> {
        self.say(&json!({"record": "ping", "nonce": "bbbbbbbbbbbb", "level": "read"}), b"");
        let heard = std::iter::repeat_with(|| self.hear(|_| true));
        heard.take_while(|record| !matches!(record, Record::Pong { .. })).collect()
    }

    /// Writes `bytes` again and again, until the other side hangs up.
    pub fn pour(&mut self, bytes: &[u8]) {
        let input = self.serve.stdin.as_mut().unwrap();
        assert!((0..100_000).any(|_| input.write_all(bytes).is_err()), "it takes any amount");
        assert!(self.serve.wait().unwrap().code().is_some_and(|code| code < 2));
    }
}

impl Drop for Stranger {
    fn drop(&mut self) {
        let _ = self.serve.kill();
        let _ = self.serve.wait();
    }
}
