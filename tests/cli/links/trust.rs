//! What each level lets a host do.

use super::{Pair, Site, exchange};
use crate::claude::Claude;
use crate::util::*;

#[test]
fn a_host_at_the_default_level_can_only_list_and_answer() {
    let (laptop, devbox) = (Site::new(), Site::new());
    laptop.add(&devbox, "devbox --as laptop").ok();
    let (lead, stopped) = (Claude::running(&laptop, 1), Claude::stopped(&laptop, 2));
    lead.title("Lead").human("the password");
    stopped.title("Takeover").human("go");
    let (watcher, other, api) = (lead.watch(), laptop.watch("other --json"), devbox.watch("api --json"));

    let listed = devbox.run("ccread --hosts").ok().says("Lead");
    assert!(!listed.out.contains("Takeover"));
    devbox.run("ccsend takeover@laptop --force hi").exits(1).says("no reachable session");
    for forbidden in ["ccread a0000001@laptop", "ccmail wait a0000001@laptop", "ccmail watch a0000001@laptop --as api"]
    {
        assert!(!devbox.run(forbidden).exits(1).says("ccmail link allow devbox").out.contains("password"));
    }
    let unasked = devbox.run("ccsend a0000001@laptop --as api --wait --json unasked").exits(4);
    let unasked = unasked.says("ccmail link allow devbox send").field("id");
    assert_eq!(devbox.state(&unasked), "held");
    laptop.run("ccmail link").ok().says("ccmail link allow devbox send");

    let question = lead.run("ccsend api@devbox --json why").ok().field("id");
    api.shows("why");
    let astray = devbox.send(&format!("other@laptop --as api --re {question} astray"));
    devbox.reaches(&astray, "held");
    devbox.send(&format!("a0000001@laptop --as api --re {question} because"));
    assert!(!watcher.shows("| because").contains("unasked") && other.out().is_empty());

    laptop.run("ccmail link allow devbox send").ok();
    watcher.shows("| unasked");
    devbox.run("ccread a0000001@laptop").exits(1);
    laptop.run("ccmail link allow devbox read").ok();
    until("the reading", || devbox.run("ccread a0000001@laptop").out.contains("the password"));
}

#[test]
fn a_host_that_may_send_learns_no_more_than_a_running_sessions_last_words() {
    let Pair { laptop, devbox } = &Pair::new("send");
    let answer = format!("{}THE-END", "text ".repeat(600));
    let [_, stopped] = [1, 2].map(|number| Claude::stopped(laptop, number)).map(|session| {
        session.human("rotate token abc123").reply(&answer);
        session
    });
    let listed = devbox.run("ccsend a000000@laptop hi");
    assert!(!(listed.out + &listed.err).contains("abc123"));
    let running = Claude::running(laptop, 3);
    running.human("go").reply(&answer);
    let _watcher = running.watch();
    assert!(
        !devbox.run(&format!("ccmail wait {}@laptop --json", stopped.id)).ok().says("stopped").out.contains("text")
    );
    assert!(
        !devbox.run(&format!("ccmail wait {}@laptop --json", running.id)).ok().says("text").out.contains("THE-END")
    );
}

#[test]
fn one_question_allows_only_a_few_replies() {
    let Pair { laptop, devbox } = &Pair::new("reply");
    let (lead, api) = (laptop.watch("lead --json"), devbox.watch("api --json"));
    let question = laptop.send("api@devbox --as lead why");
    api.shows("why");
    let replies: Vec<String> =
        (0..9).map(|_| devbox.send(&format!("lead@laptop --as api --re {question} more"))).collect();
    devbox.reaches(&replies[8], "held");
    devbox.reaches(&replies[7], "handed");
    assert_eq!(lead.json().len(), 8);
}

#[test]
fn a_link_relays_for_no_third_host() {
    let Pair { laptop, devbox } = &Pair::new("read");
    let third = Site::new();
    laptop.add(&third, "third --as laptop").ok();
    let api = third.watch("api --json");
    for query in ["api@third@laptop", "link---third---api@laptop", "link---third@laptop"] {
        devbox.run(&format!("ccsend {query} --force relayed")).exits(1);
    }
    laptop.send("api@third --wait direct");
    assert_eq!(column(&api.json(), "body"), ["direct"]);
}

#[test]
#[ignore = "needs root"]
fn another_users_mailbox_is_reached_through_a_command() {
    let (laptop, devbox) = (Site::new(), Site::new());
    // Each command of that machine runs as its own user, from a copy which that user can reach.
    devbox.sh("mkdir own && cp $(command -v ccsend) $(command -v ccarm) $(command -v ccmail) own").ok();
    let (home, other) = (devbox.path("").display().to_string(), "setpriv --reuid 65534 --regid 65534 --clear-groups");
    for name in ["ccsend", "ccarm", "ccmail"] {
        devbox.executable(&format!("bin/{name}"), &format!(r#"exec {other} {home}/own/{name} "$@""#));
    }
    devbox.sh("chown -R 65534:65534 .").ok();
    laptop
        .run(&format!("ccmail link add devbox --as laptop --allow send -- {other} env -i HOME={home} PATH={home}/own"))
        .ok();
    let pair = Pair { laptop, devbox };
    exchange(&pair);
    assert_eq!(pair.devbox.sh("find .claude ! -uid 65534").ok().out, "");
}
