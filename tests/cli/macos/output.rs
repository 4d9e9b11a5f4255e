//! Pipes and sockets that say less, or something else, about their reader.

use std::io::{BufRead, BufReader, Read};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::{foreign, has_strace, injected};
use crate::claude::Claude;
use crate::scenes::{drain, is_final};
use crate::util::*;

/// The reading end and the writing end of each kind of buffered output.
fn pipe_and_socket() -> [(OwnedFd, Stdio); 2] {
    let (pipe, socket) = (std::io::pipe().unwrap(), UnixStream::pair().unwrap());
    [(pipe.0.into(), pipe.1.into()), (socket.0.into(), OwnedFd::from(socket.1).into())]
}

/// Has `watcher`, on `bot`, write two messages that nothing reads. Both must be kept for the next watcher.
fn assert_unread_mail_is_kept(watcher: impl Fn(&Home) -> Command) {
    for (reader, writer) in pipe_and_socket() {
        let home = Home::new();
        let watcher = home.armed("bot", home.spawn_to(&mut watcher(&home), Some(writer)));
        let ids = ["first", "second"].map(|body| {
            let id = home.send(&format!("bot {body}"));
            until("its push", || home.mailbox(&format!("msgs/bot/{id}.log")).exists());
            id
        });
        home.heartbeats("bot");
        assert_eq!(ids.map(|id| home.state(&id)), ["queued", "queued"]);
        assert!(watcher.err().contains("will not say"), "{}", watcher.err());
        drop(watcher);

        let written = std::io::read_to_string(std::fs::File::from(reader)).unwrap();
        assert_eq!(column(&json_lines(&written), "body"), ["first", "second"]);
        let again = drain(&home, "bot");
        assert_eq!([column(&again, "body"), column(&again, "redelivered")], [["first", "second"], ["true", "true"]]);
    }
}

#[test]
fn a_refused_probe_is_not_taken_for_a_read() {
    if has_strace(&Home::new()) {
        assert_unread_mail_is_kept(|home| injected(home, "ioctl:error=EINVAL", "ccarm bot --json"));
    }
}

#[test]
fn a_probe_that_always_counts_nothing_is_not_believed() {
    assert_unread_mail_is_kept(|home| foreign("zero-count", home.cmd("ccarm bot --json")));
}

/// Has `ccarm`, on `bot`, write to one of [`pipe_and_socket`]. Its mail must be `handed` when it is read, and no sooner.
fn assert_reads_are_seen(home: &Home, ccarm: &mut Command, (reader, writer): (OwnedFd, Stdio)) {
    let _watcher = home.armed("bot", home.spawn_to(ccarm, Some(writer)));
    let (id, mut reader) = (home.send("bot hello"), std::fs::File::from(reader));
    reader.read_exact(&mut [0]).unwrap();
    home.heartbeats("bot");
    assert_eq!(home.state(&id), "queued");
    BufReader::new(&reader).read_line(&mut String::new()).unwrap();
    home.reaches(&id, "handed");
}

#[test]
fn a_pipes_size_tells_what_was_read() {
    let (home, [pipe, _]) = (Home::new(), pipe_and_socket());
    assert_reads_are_seen(&home, &mut foreign("zero-count pipe-size", home.cmd("ccarm bot --json")), pipe);
}

#[test]
#[cfg(debug_assertions)]
fn a_sockets_free_space_tells_what_was_read() {
    let (home, [_, socket]) = (Home::new(), pipe_and_socket());
    assert_reads_are_seen(&home, home.cmd("ccarm bot --json").env("CCMAIL_FAULT", "free-space"), socket);
}

#[test]
fn mail_in_doubt_is_pushed_three_times_and_then_stays_in_the_inbox() {
    for line in ["ccarm --once --json --timeout 0", "ccmail inbox --json --as"] {
        let (home, to) = (Home::new(), uuid(1));
        let id = home.send(&format!("{to} --force hello"));
        for (is_repeat, state) in [("false", "queued"), ("true", "queued"), ("true", "unconfirmed")] {
            let printed = foreign("zero-count", home.cmd(&format!("{line} {to}"))).run().ok();
            assert_eq!([printed.field("redelivered"), home.state(&id)], [is_repeat, state], "{line}");
        }
        assert!(drain(&home, &to).is_empty() && !is_final(&home, &id));
        assert_eq!(home.run(&format!("ccmail inbox --json --as {to}")).field("body"), "hello");
    }
}

#[test]
fn a_transcript_settles_mail_in_doubt() {
    let home = Home::new();
    home.settings("redeliver_after = \"200ms\"");
    let session = Claude::running(&home, 1);
    let (reader, writer) = UnixStream::pair().unwrap();
    reader.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let mut ccarm = foreign("zero-count", session.cmd("ccarm"));
    let _watcher = home.armed(&session.id, home.spawn_to(&mut ccarm, Some(OwnedFd::from(writer).into())));
    let id = home.send(&format!("{} hello", session.id));
    let mut reader = BufReader::new(reader);
    let mut next_frame = || {
        let mut frame = String::new();
        while !frame.contains("[end of message") {
            assert_ne!(reader.read_line(&mut frame).unwrap(), 0);
        }
        frame
    };
    // The client drops the first copy.
    next_frame();
    session.wake(&next_frame()).reply("noted");
    home.reaches(&id, "seen");
}

#[test]
fn a_reader_that_only_shut_its_writing_side_is_still_there() {
    let home = Home::new();
    let half_closed = |line: &str| {
        let (reader, writer) = UnixStream::pair().unwrap();
        reader.shutdown(Shutdown::Write).unwrap();
        reader.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let process = home.spawn_to(&mut foreign("half-close", home.cmd(line)), Some(OwnedFd::from(writer).into()));
        (process, BufReader::new(reader))
    };
    let next_body = |reader: &mut BufReader<UnixStream>| {
        let mut line = String::new();
        reader.read_line(&mut line).unwrap();
        column(&json_lines(&line), "body")
    };

    let to = uuid(1);
    let id = home.send(&format!("{to} --force fetched"));
    let (mut inbox, mut reader) = half_closed(&format!("ccmail inbox --json --as {to}"));
    assert_eq!(next_body(&mut reader), ["fetched"]);
    assert_eq!((inbox.wait(), home.state(&id).as_str()), (0, "handed"));

    let (watcher, mut reader) = half_closed("ccarm bot --json");
    let mut watcher = home.armed("bot", watcher);
    let id = home.send("bot pushed");
    assert_eq!(next_body(&mut reader), ["pushed"]);
    home.reaches(&id, "handed");
    // A watcher that went on polling for the hang-up would never sleep.
    let sleeps = || home.read(&format!("/proc/{}/stat", watcher.child.id())).contains(") S ");
    until("its sleep", || (0..20).all(|_| sleeps()));
    drop(reader);
    assert_eq!(watcher.wait(), 0);
}

#[test]
fn no_write_is_larger_than_a_pipe_promises() {
    let home = Home::new();
    let mut ccarm = foreign("small-pipe", home.cmd("ccarm bot --json"));
    let mut watcher = home.armed("bot", home.spawn_to(&mut ccarm, Some(Stdio::piped())));
    let body = "word ".repeat(40_000);
    let id = home.cmd("ccsend bot --json --file -").feed(body.as_bytes()).ok().field("id");
    // The pipe is full, and its reader has stalled.
    home.heartbeats("bot");
    let mut line = String::new();
    BufReader::new(watcher.child.stdout.as_mut().unwrap().by_ref()).read_line(&mut line).unwrap();
    assert_eq!(column(&json_lines(&line), "body"), [body]);
    home.reaches(&id, "handed");
}
