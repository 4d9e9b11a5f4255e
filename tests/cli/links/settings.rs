//! Links that are renamed, removed, fixed by a forced command, or damaged.

use super::{Pair, Site};
use crate::claude::Claude;
use crate::scenes::drain;
use crate::util::*;

/// Gives `laptop` the command `forced`, which ignores its arguments as sshd does for a key with a forced command.
fn forced(terms: &str) -> Pair {
    let (laptop, devbox) = (Site::new(), Site::new());
    let serve = format!("exec env HOME={} ccmail link serve --peer runner{terms}", devbox.path("").display());
    laptop.executable("bin/forced", &serve);
    laptop.run("ccmail link add devbox --as laptop -- forced").ok().says("calls this machine runner");
    Pair { laptop, devbox }
}

#[test]
fn a_level_that_a_forced_command_fixes_is_not_said_to_change() {
    let Pair { devbox, .. } = &forced(" --allow send");
    devbox.run("ccmail link allow runner reply").exits(1).says("authorized_keys");
    assert_eq!(devbox.link("runner")["allow"], "send");
}

#[test]
fn a_host_with_a_forced_command_cannot_undo_its_removal() {
    let Pair { laptop, devbox } = &forced("");
    devbox.run("ccmail link remove runner").ok().says("ccmail link allow runner");
    laptop.run("ccmail link add devbox -- forced").exits(1).says("ccmail link allow runner");
    devbox.run("ccmail link allow runner reply").ok();
    laptop.run("ccmail link add devbox -- forced").ok();
    assert_eq!(devbox.link("runner")["allow"], "reply");
}

#[test]
fn mail_that_waits_through_a_renaming_is_not_called_refused() {
    let Pair { laptop, devbox } = &Pair::new("reply");
    drain(devbox, "api");
    let id = laptop.send("api@devbox --force deploy");
    until("its arrival", || devbox.run("ccmail log").out.contains("deploy"));
    laptop.add(devbox, "devbox --as mac").exits(1).says("ccmail link remove laptop").says("machine-id");
    devbox.run("ccmail link remove laptop").ok();
    laptop.add(devbox, "devbox --as mac").ok();
    laptop.reaches(&id, "unconfirmed");
    assert_eq!(column(&drain(devbox, "api"), "body"), ["deploy"]);
}

#[test]
fn a_key_counts_for_a_name_and_for_its_holder() {
    let Pair { laptop, devbox } = &Pair::new("reply");
    let _watchers = [devbox.watch("first --json"), devbox.watch("second --json")];
    devbox.run("ccmail name api --as first").ok();
    for (key, one, other) in [("a", "@api", "first"), ("b", "first", "@api")] {
        laptop.send(&format!("{one}@devbox --key {key} hi"));
        laptop.run(&format!("ccsend {other}@devbox --key {key} hi")).ok().says("nothing was sent");
    }
    devbox.run("ccmail name api --as second --force").ok();
    laptop.run("ccsend @api@devbox --key a hi").ok().says("nothing was sent");
}

#[test]
fn a_key_follows_a_far_session_through_a_clear() {
    let pair @ Pair { laptop, devbox } = &Pair::new("reply");
    let mut old = Claude::running(devbox, 1);
    old.human("go");
    laptop.send(&format!("{}@devbox --force --key before hi", old.id));
    let new = crate::showing::cleared(&mut old);
    laptop.send(&format!("{}@devbox --force --key after hi", &old.id[..8]));
    let retry = |id: &str, key: &str| {
        laptop.run(&format!("ccsend {id}@devbox --force --key {key} hi")).ok().says("nothing was sent");
    };
    retry(&old.id, "before");
    retry(&new.id, "before");
    pair.cut();
    retry(&old.id, "after");
    retry(&new.id, "after");
}

#[test]
fn the_links_process_keeps_no_file_of_the_command_that_started_it() {
    let Pair { laptop, .. } = &Pair::new("reply");
    until("a start by this command", || {
        laptop.kill_link("");
        laptop.sh("ccsend @human@devbox hi 3>&1").code == 0
    });
    assert!(laptop.link_process("").is_some());
}

#[test]
fn a_damaged_hub_file_spares_the_other_links() {
    let Pair { laptop, .. } = &Pair::new("reply");
    laptop.write(".config/ccmail/links/_hub.json", "");
    laptop.kill_link("");
    laptop.sees_up("devbox");
    laptop.run("ccmail link").ok().says("_hub.json");
    laptop.run("ccmail doctor").exits(1).says("_hub.json");
}

#[test]
fn a_watch_says_when_its_host_stops_answering() {
    let Pair { laptop, devbox } = &Pair::new("reply");
    let api = crate::claude::Claude::running(devbox, 1);
    api.human("go").set_status("busy");
    let watch = laptop.spawn(&mut laptop.cmd("ccmail watch a0000001@devbox"));
    until("an event", || {
        api.human("go").reply("finished").set_status("idle");
        devbox.heartbeats("link---laptop");
        watch.out().contains("finished")
    });
    devbox.run("ccmail link allow laptop reply").ok();
    until("the warning", || watch.err().contains("laptop has the level reply"));
    laptop.run("ccmail link remove devbox").ok();
    until("the warning", || watch.err().contains("devbox is not a link"));
}

#[test]
fn a_relative_command_is_found_from_where_it_was_given() {
    let (laptop, devbox) = (Site::new(), Site::new());
    laptop.executable("proj/enter", &format!(r#"exec env HOME={} "$@""#, devbox.path("").display()));
    laptop.sh("cd proj && ccmail link add devbox -- ./enter").ok();
    assert_eq!(laptop.link("devbox")["state"], "up");
}

#[test]
fn an_invite_that_is_given_in_place_of_its_path_is_not_printed() {
    let ran = Site::new().run(r#"ccmail link join {"password":"secret"}"#).exits(2).says("standard input");
    assert!(!ran.err.contains("secret"));
}
