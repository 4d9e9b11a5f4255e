//! Listing, reading and watching another host's sessions.

use super::Pair;
use crate::claude::Claude;
use crate::util::*;

#[test]
fn lists_have_other_hosts_only_when_asked() {
    let pair @ Pair { laptop, devbox } = &Pair::new("reply");
    let (here, there) = (Claude::running(laptop, 1), Claude::running(devbox, 2));
    here.title("Lead").human("go");
    there.title("Schema").human("go");
    let _watchers = [here.watch(), there.watch()];
    for list in ["ccsend --list", "ccread"] {
        assert_eq!(column(&laptop.run(&format!("{list} --json")).ok().json(), "host"), ["null"]);
        let mut hosts = column(&laptop.run(&format!("{list} --hosts --json")).ok().json(), "host");
        hosts.sort();
        assert_eq!(hosts, ["devbox", "null"]);
        laptop.run(&format!("{list} --hosts")).ok().says("a0000002@devbox").says("Schema");
    }
    assert_eq!(laptop.run("ccsend @all --json hi").ok().json().len(), 1);
    pair.cut();
    laptop.run("ccsend --list --hosts").ok().says("Lead").says("devbox is down");
}

#[test]
fn a_far_transcript_reads_as_it_does_there() {
    let Pair { laptop, devbox } = &Pair::new("reply");
    let api = Claude::running(devbox, 1);
    api.human("first words")
        .tool("Bash", serde_json::json!({"command": "ls"}), "x")
        .reply(&"long answer ".repeat(20_000));
    api.human("second words").reply("done");
    for flags in ["", " --last 2", " --grep second", " --tools"] {
        let there = devbox.run(&format!("ccread a0000001{flags}")).ok().out;
        assert!(
            !there.is_empty() && laptop.run(&format!("ccread a0000001@devbox{flags}")).ok().out == there,
            "{flags}"
        );
    }
    let follower = laptop.spawn(&mut laptop.cmd("ccread a0000001@devbox --last 1 --follow"));
    follower.shows("done");
    api.human("third words");
    follower.shows("third words");
    assert!(follower.err().starts_with(&format!("reading on devbox: {}  claude  idle", api.id)));
    let next = Claude::stopped(devbox, 2);
    api.append(serde_json::json!({"type": "continued-in", "continuedInSessionId": next.id}));
    next.human("fourth words");
    follower.shows("fourth words");
}

/// A session in the middle of a turn, which holds the name `api`.
fn busy_api(home: &Home) -> Claude<'_> {
    let api = Claude::running(home, 1);
    api.run("ccmail name api").ok();
    api.human("go").set_status("busy");
    api
}

#[test]
fn wait_and_watch_follow_a_far_lane() {
    let Pair { laptop, devbox } = &Pair::new("reply");
    let (api, lead) = (busy_api(devbox), laptop.watch("lead --json"));
    laptop.run("ccmail wait @api@devbox --timeout 0").exits(4);
    laptop.run("ccmail watch @api@devbox --as lead").ok();
    let mut wait = laptop.spawn(&mut laptop.cmd("ccmail wait @api@devbox"));
    api.reply("tests are green").set_status("idle");
    assert_eq!((wait.wait(), wait.out()), (0, "idle\n".to_owned()));
    assert!(lead.shows("tests are green").contains("@devbox"));
    api.human("more").ask("Which one?");
    lead.shows("Which one?");
    assert_eq!(lead.json().len(), 2);
}

#[test]
fn a_far_lane_is_told_of_by_its_last_turn_though_it_has_cleared_since() {
    let Pair { laptop, devbox } = &Pair::new("reply");
    let (mut api, lead) = (busy_api(devbox), laptop.watch("lead --json"));
    laptop.run("ccmail watch @api@devbox --as lead").ok();
    api.fail("API Error: 529");
    let _cleared = crate::showing::cleared(&mut api);
    assert!(lead.shows("@devbox").contains("API Error: 529"), "{}", lead.out());
}

#[test]
fn a_far_lane_is_told_of_though_it_has_given_up_its_name() {
    let Pair { laptop, devbox } = &Pair::new("reply");
    let (api, lead) = (busy_api(devbox), laptop.watch("lead --json"));
    laptop.run("ccmail watch @api@devbox --as lead").ok();
    api.ask("Which one?");
    lead.shows("Which one?");
    api.reply("tests are green").set_status("idle");
    api.run("ccmail name --release api").ok();
    lead.shows("tests are green");
}

#[test]
fn session_care_stays_on_this_machine() {
    let Pair { laptop, devbox } = &Pair::new("reply");
    Claude::stopped(devbox, 1).human("go");
    laptop.run("ccmail resume a0000001@devbox").exits(1).says("devbox");
}
