//! `CCMAIL_LOG=debug` leaves a bounded trace of decisions, with no body in it.

use crate::claude::Claude;
use crate::util::*;

pub const TRACE: &str = ".local/state/ccmail/trace.log";

#[test]
fn a_watcher_traces_its_decisions_and_no_body() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let watcher = home.armed(&session.id, home.spawn(session.cmd("ccarm").env("CCMAIL_LOG", "debug")));
    let id = home.send(&format!("{} confidential", session.id));
    session.wake(&watcher.shows("[end of message")).reply("noted");
    until("the receipt in the trace", || home.read(TRACE).contains(&format!("shows {id}")));
    let trace = home.read(TRACE);
    for step in [format!("armed {}", session.id), format!("claimed {id}"), "Write".to_owned()] {
        assert!(trace.contains(&step), "{step} is not in {trace}");
    }
    assert!(!trace.contains("confidential"), "{trace}");
    home.run("ccmail doctor").says(home.path(TRACE).to_str().unwrap());
}

#[test]
fn a_hook_traces_why_it_failed_and_only_when_asked() {
    let home = Home::new();
    home.cmd("ccmail hook gemini step").feed(b"not a payload").ok();
    assert!(!home.path(TRACE).exists());
    home.cmd("ccmail hook gemini step").env("CCMAIL_LOG", "yes").feed(b"").ok().says("CCMAIL_LOG=debug");
    home.cmd("ccmail hook gemini step").env("CCMAIL_LOG", "debug").feed(b"not a payload").ok();
    assert!(home.read(TRACE).contains("no hook payload"));
}

#[test]
fn a_full_trace_is_set_aside_in_place_of_the_last() {
    let home = Home::new();
    for filler in ["a", "b"] {
        home.write(TRACE, filler.repeat(1 << 20));
        home.cmd("ccarm bob --timeout 0").env("CCMAIL_LOG", "debug").run().ok();
        assert!(home.read(TRACE).len() < 10_000 && home.read(&format!("{TRACE}.old")).starts_with(filler));
    }
    assert_eq!(home.path(".local/state/ccmail").read_dir().unwrap().count(), 2);
}
