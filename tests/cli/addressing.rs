//! Mail goes only to the recipient that was named, and a group names each member that it misses.

use crate::claude::Claude;
use crate::scenes::*;
use crate::util::*;

#[test]
fn a_send_takes_no_prefix_of_a_scripts_address() {
    let home = Home::new();
    let (ten, _other) = (home.watch("worker10 --json"), home.watch("other"));
    for line in ["ccsend worker1 private", "ccsend worker1 --force private", "ccsend other --also worker1 private"] {
        home.run(line).exits(1);
    }
    home.run("ccsend worker10 --wait public").ok();
    assert_eq!(column(&ten.json(), "body"), ["public"]);
}

#[test]
fn log_takes_no_prefix_of_a_scripts_address() {
    let home = Home::new();
    let _ten = home.watch("worker10");
    home.send("worker10 hello");
    home.run("ccmail log worker1").exits(1).says("no session matches");
}

/// A session whose title has the word "web", and one that holds the name `@web`.
fn titled_and_named(home: &Home) -> [Claude<'_>; 2] {
    let [titled, named] = [1, 2].map(|number| Claude::running(home, number));
    titled.title("Schema for the web app").human("by title");
    named.human("by name").run("ccmail name web").ok();
    [titled, named]
}

#[test]
fn a_name_without_its_at_sign_beats_a_word_of_a_title() {
    let home = Home::new();
    let [_titled, named] = titled_and_named(&home);
    assert_eq!(home.run("ccsend web --force --json hello").ok().field("to"), named.id);
}

#[test]
fn every_command_puts_a_name_before_a_title() {
    let home = Home::new();
    let [_titled, named] = titled_and_named(&home);
    let waited_for = home.run("ccmail wait web --json").ok().field("id");
    let read = home.run("ccread web --json").ok().field("session");
    home.send("@web --force hello");
    let logged = column(&home.run("ccmail log web --json").ok().json(), "to").concat();
    assert_eq!([waited_for, read, logged], [named.id.as_str(); 3]);
}

#[test]
fn mail_to_a_name_without_its_at_sign_follows_the_name() {
    let home = Home::new();
    home.run("ccmail name web --as first").ok();
    home.send("web --force hello");
    home.run("ccmail name web --as next").ok();
    assert_eq!(column(&drain(&home, "next"), "body"), ["hello"]);
}

/// A running session in the repository `proj`, whose watcher has given up its lease.
fn deaf(home: &Home) -> Claude<'_> {
    home.sh("git init -q proj").ok();
    let session = Claude::running(home, 1);
    let mut watcher = session.human("hello").watch();
    watcher.signal(Signal::SIGTERM);
    watcher.wait();
    session
}

fn assert_group_names_the_deaf(group: &str) {
    let home = Home::new();
    let (deaf, listening) = (deaf(&home), Claude::running(&home, 2));
    let _watcher = home.armed(&listening.id, home.spawn(&mut listening.human("hello").cmd("ccarm --json")));
    let send = |flags: &str| home.cmd(&format!("ccsend {group} {flags} stop")).current_dir(home.path("proj")).run();
    send("--wait").exits(4).says(&deaf.id[..8]);
    let sent = send("--json").exits(4).json();
    assert!(sent.iter().any(|line| line["to"] == deaf.id && line["state"] == "not_delivered"), "{sent:#?}");
    assert!(column(&send("--force --json").ok().json(), "to").contains(&deaf.id));
}

#[test]
fn repo_names_a_running_session_that_nothing_listens_for() {
    assert_group_names_the_deaf("@repo");
}

#[test]
fn all_names_a_running_session_that_nothing_listens_for() {
    assert_group_names_the_deaf("@all");
}

#[test]
fn doctor_names_a_running_session_that_nothing_listens_for() {
    let home = Home::new();
    let (ended, never_armed) = (deaf(&home), Claude::running(&home, 2));
    home.cmd("ccmail doctor").env("PATH", bin_dir()).run().says(&ended.id[..8]).says(&never_armed.id[..8]);
}

#[cfg(debug_assertions)]
#[test]
fn a_send_that_races_a_names_move_reaches_the_new_holder() {
    at_each_point(|point| {
        let home = Home::new();
        home.run("ccmail name api --as first").ok();
        let mut sender = stopped_at(&home, &mut home.cmd("ccsend @api --force hello"), point)?;
        home.run("ccmail name api --as next").ok();
        sender.signal(Signal::SIGCONT);
        assert_eq!(sender.wait(), 0, "at point {point}: {}", sender.err());
        let [old, new] = ["first", "next"].map(|id| column(&drain(&home, id), "body").join(" "));
        assert_eq!([old, new], ["", "hello"], "at point {point}");
        Some(())
    });
}

#[cfg(debug_assertions)]
#[test]
fn a_move_that_is_killed_leaves_the_mail_with_whoever_holds_the_name() {
    at_each_point(|point| {
        let home = Home::new();
        home.run("ccmail name api --as first").ok();
        home.send("@api --force hello");
        let mover = home.cmd("ccmail name api --as next").env("CCMAIL_FAULT", format!("kill:{point}")).run();
        let holder = home.read(".claude/mailbox/names/api");
        let other = if holder == "first" { "next" } else { "first" };
        let inbox = |id: &str| column(&home.run(&format!("ccmail inbox --json --as {id}")).ok().json(), "body");
        let shown = [other, &holder, other, &holder].map(inbox);
        assert_eq!([shown[0].len(), shown[2].len()], [0, 0], "at point {point}, {holder} holds it");
        assert_eq!(shown.concat(), ["hello"], "at point {point}, {holder} holds it");
        (mover.code != 0).then_some(())
    });
}

#[cfg(debug_assertions)]
#[test]
fn a_running_holder_keeps_what_it_claims_during_a_move() {
    at_each_point(|point| {
        let home = Home::new();
        let first = Claude::running(&home, 1);
        first.run("ccmail name api").ok();
        home.send("@api --force hello");
        let mut mover = stopped_at(&home, &mut home.cmd("ccmail name api --as next --force"), point)?;
        let kept = first.run("ccmail inbox --json").ok().json();
        mover.signal(Signal::SIGCONT);
        assert_eq!(mover.wait(), 0, "at point {point}: {}", mover.err());
        let moved = home.run("ccmail inbox --json --as next").ok().json();
        assert_eq!(kept.len() + moved.len(), 1, "at point {point}");
        // The race is over once the move is recorded.
        (!kept.is_empty()).then_some(())
    });
}

#[test]
fn mail_to_a_name_that_was_released_goes_to_its_next_holder() {
    let home = Home::new();
    home.run("ccmail name api --as first").ok();
    home.send("@api --force earlier");
    home.run("ccmail name api --as first --release").ok();
    home.run("ccmail name api --as next").ok();
    home.send("@api --force later");
    assert_eq!(column(&drain(&home, "next"), "body"), ["earlier", "later"]);
}

#[cfg(target_os = "linux")]
fn assert_resuming_ends_the_forward(home: &Home, agent: &str) {
    let (old, new) = (uuid(1), uuid(2));
    let destination = || home.run(&format!("ccsend {old} --force --json hello")).ok().field("to");
    drop(hooked_client(home, agent, &[(&old, "startup"), (&new, "clear")]));
    assert_eq!(destination(), new);
    let _resumed = hooked_client(home, agent, &[(&old, "resume")]);
    assert_eq!(destination(), old);
}

#[cfg(target_os = "linux")]
#[test]
fn a_gemini_session_that_is_resumed_after_clear_gets_its_own_mail() {
    assert_resuming_ends_the_forward(&Home::new(), "gemini");
}

#[cfg(target_os = "linux")]
#[test]
fn a_copilot_session_that_is_resumed_after_clear_gets_its_own_mail() {
    let home = Home::new();
    crate::copilot::open_as_another_ends(&home, &uuid(2), &uuid(1), 1);
    assert_resuming_ends_the_forward(&home, "copilot");
}

#[cfg(target_os = "linux")]
#[test]
fn mail_to_a_name_does_not_pass_what_waits_under_the_id_from_before_clear() {
    let (home, old, new) = (Home::new(), uuid(1), uuid(2));
    home.run(&format!("ccmail name api --as {old}")).ok();
    home.send("@api --force earlier");
    // A watcher follows its client to the new id before the hook has written the forward.
    let watcher = home.watch(&format!("{new} --json"));
    home.run(&format!("ccsend {new} --wait first")).ok();
    let _client = hooked_client(&home, "gemini", &[(&old, "startup"), (&new, "clear")]);
    home.run("ccsend @api --wait later").ok();
    assert_eq!(column(&watcher.json(), "body"), ["first", "earlier", "later"]);
}

#[cfg(target_os = "linux")]
#[test]
fn mail_follows_clear_though_the_mailbox_is_pruned_before_the_new_id_arms() {
    let (home, old, new) = (Home::new(), uuid(1), uuid(2));
    home.send(&format!("{old} --force hello"));
    drop(hooked_client(&home, "gemini", &[(&old, "startup"), (&new, "clear")]));
    home.run("ccmail gc").ok();
    assert_eq!(column(&drain(&home, &new), "body"), ["hello"]);
}
