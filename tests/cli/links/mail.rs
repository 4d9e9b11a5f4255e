//! A send means the same across a link.

use serde_json::json;

use super::{Pair, exchange};
use crate::claude::Claude;
use crate::scenes::{assert_no_copy_is_printed, drain, is_final, set_policy};
use crate::util::*;

#[test]
fn mail_flows_both_ways_over_one_command() {
    exchange(&Pair::new("send"));
}

#[test]
fn wait_returns_only_once_the_far_transcript_shows_the_message() {
    let Pair { laptop, devbox } = &Pair::new("reply");
    let (lead, api) = (Claude::running(laptop, 1), Claude::running(devbox, 2));
    api.run("ccmail name api").ok();
    let (own_watcher, watcher) = (lead.watch(), api.watch());
    let mut send = laptop.spawn(&mut lead.cmd("ccsend @api@devbox --wait --json hello"));
    let frame = watcher.shows("[end of message");
    let id = laptop.run("ccmail log --json").field("id");
    laptop.reaches(&id, "handed");
    assert_eq!((send.ended(), is_final(laptop, &id)), (None, false));
    api.wake(&frame).reply("noted");
    assert_eq!(send.wait(), 0);
    let state = &send.json()[0];
    assert_eq!([&state["state"], &state["to"], &state["host"]], [&json!("seen"), &json!(api.id), &json!("devbox")]);

    let reply = frame.split_once("[reply with: ").unwrap().1.split_once(" '...']").unwrap().0;
    api.run(&format!("{reply} thanks")).ok();
    assert!(own_watcher.shows("| thanks").contains("devbox"));
    laptop.reaches(&id, "answered");
}

#[test]
fn mail_that_is_given_up_with_no_receipt_does_not_pass_for_delivered() {
    let Pair { laptop, devbox } = &Pair::new("reply");
    let api = Claude::running(devbox, 1);
    let _watcher = api.watch();
    for canceller in [laptop, devbox] {
        let id = laptop.send(&format!("{}@devbox hello", api.id));
        laptop.reaches(&id, "handed");
        canceller.run(&format!("ccmail cancel {id} --force")).ok();
        laptop.run(&format!("ccmail status {id} --wait")).exits(4).says("no longer kept");
    }
}

#[test]
fn the_far_side_resolves_the_session_and_refuses_as_it_would_there() {
    let Pair { laptop, devbox } = &Pair::new("reply");
    let (api, stopped) = (Claude::running(devbox, 1), Claude::stopped(devbox, 2));
    api.title("Schema").human("go");
    stopped.human("go");
    let _watcher = api.watch();
    for query in ["a0000001@devbox", "schema@DevBox", "@all@devbox"] {
        assert_eq!(laptop.run(&format!("ccsend {query} --json hi")).ok().field("to"), api.id);
    }
    laptop.run("ccsend nobody@devbox hi").exits(1).says("devbox says: no session matches nobody");
    laptop.run("ccsend api@elsewhere hi").exits(1).says("elsewhere is not a link");
    laptop.run("ccsend @repo@devbox hi").exits(1).says("stays on this machine");
    laptop.run("ccsend a0000002@devbox hi").exits(1).says("not delivered");
    laptop.send("a0000002@devbox --force kept");
    until("its arrival", || devbox.run("ccmail log").out.contains("kept"));

    let titled = Claude::running(laptop, 3);
    titled.title("mail@example").human("go");
    assert_eq!(laptop.run("ccsend mail@example --force --json hi").ok().field("to"), titled.id);
}

#[test]
fn the_far_copies_of_a_send_to_several_are_one_thing() {
    let Pair { laptop, devbox } = &Pair::new("reply");
    let (lane, bot) = (Claude::running(devbox, 1), devbox.watch("bot --json"));
    set_policy(devbox, "refuse");
    let sent = laptop.run(&format!("ccsend {}@devbox --also bot@devbox --force --json secret", lane.id)).ok().json();
    bot.shows("secret");
    assert_no_copy_is_printed(&lane, &column(&sent, "id")[1]);
    devbox.run("ccmail log").ok().says("secret");
}

#[test]
fn a_far_broadcast_names_each_running_session_that_nothing_listens_for() {
    let Pair { laptop, devbox } = &Pair::new("reply");
    let [armed, unarmed] = [1, 2].map(|number| Claude::running(devbox, number));
    let _watcher = armed.watch();
    laptop.run("ccsend @all@devbox stop").exits(4).says("not delivered to a0000002@devbox");
    let mut reached = column(&laptop.run("ccsend @all@devbox --force --json stop").ok().json(), "to");
    reached.sort();
    assert_eq!(reached, [armed.id.as_str(), unarmed.id.as_str()]);

    devbox.run("ccmail link allow laptop reply").ok();
    let ran = laptop.run("ccsend @all@devbox --force stop");
    assert!(ran.out.contains("a0000001") && !format!("{ran:?}").contains("a0000002"), "{ran:?}");
}

#[test]
fn a_sender_is_told_that_the_far_side_has_lost_its_text() {
    let Pair { laptop, devbox } = &Pair::new("reply");
    drain(devbox, "api");
    let id = laptop.send(&format!("api@devbox --force {}", "x".repeat(20_000)));
    until("its arrival", || devbox.run("ccmail log").out.contains(&id));
    std::fs::remove_file(devbox.mailbox(&format!("msgs/api/{id}.md"))).unwrap();
    let _watcher = devbox.watch("api --json");
    let told = laptop.run(&format!("ccmail status {id} --wait")).exits(4).says("never shown");
    assert!(!told.err.contains("Do not send"), "{told:?}");
    laptop.run(&format!("ccmail cancel {id}")).ok();
}

#[test]
fn key_cancel_and_ttl_hold_there() {
    let Pair { laptop, devbox } = &Pair::new("reply");
    drain(devbox, "api");
    let keyed = laptop.send("api@devbox --force --key job kept");
    laptop.run("ccsend api@devbox --force --key job kept").ok().says("nothing was sent");
    let (cancelled, expired) =
        (laptop.send("api@devbox --force oops"), laptop.send("api@devbox --force --ttl 300ms late"));
    until("their arrival", || devbox.run("ccmail log").out.contains("oops"));
    laptop.run(&format!("ccmail cancel {cancelled}")).ok();
    laptop.reaches(&expired, "expired");
    assert_eq!(column(&drain(devbox, "api"), "id"), [keyed.as_str()]);
    laptop.reaches(&keyed, "handed");
    assert_eq!(laptop.state(&cancelled), "cancelled");
    laptop.run(&format!("ccmail cancel {keyed}")).exits(1);
}

#[test]
fn quiet_mail_waits_for_waking_mail() {
    let Pair { laptop, devbox } = &Pair::new("reply");
    let api = Claude::running(devbox, 1);
    let watcher = api.watch();
    laptop.send(&format!("{}@devbox --no-wake quiet", api.id));
    until("its arrival", || devbox.run("ccmail log").out.contains("quiet"));
    devbox.heartbeats(&api.id);
    assert_eq!(watcher.out(), "");
    laptop.send(&format!("{}@devbox loud", api.id));
    assert!(watcher.shows("| loud").contains("| quiet"));
}

#[test]
fn the_far_policy_holds_and_refuses() {
    let Pair { laptop, devbox } = &Pair::new("reply");
    let api = Claude::running(devbox, 1);
    set_policy(devbox, "hold");
    let watcher = api.watch();
    let held = laptop.run(&format!("ccsend {}@devbox --wait --json secret", api.id)).exits(4);
    assert_eq!(held.field("state"), "held");
    set_policy(devbox, "refuse");
    laptop.reaches(&held.field("id"), "refused");
    assert!(!watcher.out().contains("secret"));
}

#[test]
fn a_lane_rings_the_person_on_the_laptop_and_gets_the_answer() {
    let Pair { laptop, devbox } = &Pair::new("reply");
    laptop.settings(r#"notify_command = ["sh", "-c", "cat >>rings"]"#);
    laptop.kill_link("");
    laptop.sees_up("devbox");
    let mut ask = devbox.spawn(&mut devbox.cmd("ccsend @human@laptop --as api --ask Postgres?"));
    let ring = until_some("a ring", || {
        serde_json::from_slice::<serde_json::Value>(&std::fs::read(laptop.path("rings")).ok()?).ok()
    });
    assert_eq!((&ring["host"], &ring["detail"]), (&json!("devbox"), &json!("Postgres?")));
    let id = laptop.run("ccmail inbox --json").ok().field("id");
    laptop.run(&format!("ccsend --re {id} yes")).ok();
    assert_eq!((ask.wait(), ask.out()), (0, "yes\n".to_owned()));
}

#[test]
fn the_loop_guard_counts_hops_across_hosts() {
    let Pair { laptop, devbox } = &Pair::new("send");
    [laptop, devbox].iter().for_each(|site| site.settings("loop_note_hops = 2\nloop_refuse_hops = 4"));
    let (lead, api) = (Claude::running(laptop, 1), Claude::running(devbox, 2));
    let ends = [(&lead, format!("{}@devbox", api.id)), (&api, format!("{}@laptop", lead.id))];
    let watchers = [api.watch(), lead.watch()];
    let refusal = (1..8).find_map(|hop| {
        let (from, to) = &ends[(hop - 1) % 2];
        let ran = from.run(&format!("ccsend {to} hop-{hop}"));
        if ran.code != 0 {
            return Some((hop, ran));
        }
        watchers[(hop - 1) % 2].shows(&format!("hop-{hop}"));
        None
    });
    let (hop, ran) = refusal.unwrap();
    assert_eq!(hop, 4);
    ran.exits(1).says("loop_refuse_hops");
}
