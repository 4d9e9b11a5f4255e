//! A send to several recipients is one thing.

use crate::claude::Claude;
use crate::scenes::*;
use crate::util::*;

/// The id of each recipient's copy, the lane's first.
fn copies(home: &Home, lane: &Claude<'_>, arguments: &str) -> Vec<String> {
    let mut lines = home.run(&format!("ccsend {arguments} --force --json secret")).ok().json();
    lines.sort_by_key(|line| line["to"] != *lane.id);
    column(&lines, "id")
}

#[test]
fn no_other_copy_is_printed_to_a_session_whose_own_is_withheld_or_withdrawn() {
    for (policy, to) in [("hold", "@all"), ("refuse", "@all"), ("accept", "@all"), ("refuse", "bot --also LANE")] {
        let home = Home::new();
        let (lane, bot) = (Claude::running(&home, 1), home.watch("bot --json"));
        set_policy(&home, policy);
        let ids = copies(&home, &lane, &to.replace("LANE", &lane.id));
        bot.shows("secret");
        if policy == "accept" {
            home.run(&format!("ccmail cancel {}", ids[0])).ok();
        }
        assert_no_copy_is_printed(&lane, &ids[1]);
        home.run("ccmail log").ok().says("secret");
        set_policy(&home, "accept");
        Claude::running(&home, 2).run("ccmail log").ok().says("secret");
    }
}

#[test]
fn a_cancelled_copy_stays_unshown_once_it_is_pruned() {
    let home = Home::new();
    let (lane, _other) = (Claude::running(&home, 1), Claude::running(&home, 2));
    let ids = copies(&home, &lane, "@all");
    home.run(&format!("ccmail cancel {}", ids[0])).ok();
    until("the pruning", || home.run("ccmail gc --older-than 0").ok().out.contains("deleted 1"));
    assert_no_copy_is_printed(&lane, &ids[1]);
}

#[test]
fn reading_anothers_copy_makes_it_too_late_to_cancel_ones_own() {
    let home = Home::new();
    let (lane, _other) = (Claude::running(&home, 1), Claude::running(&home, 2));
    let ids = copies(&home, &lane, "@all");
    lane.run(&format!("ccmail show {}", ids[1])).ok().says("secret");
    home.run(&format!("ccmail cancel {}", ids[0])).exits(1).says("too late");
}

#[test]
fn cancelling_all_names_the_copies_that_were_shown() {
    let home = Home::new();
    let (lane, _bot) = (Claude::running(&home, 1), home.watch("bot --json"));
    let ids = copies(&home, &lane, "@all");
    home.reaches(&ids[1], "handed");
    home.run(&format!("ccmail cancel {} --all", ids[0])).exits(1).says(&format!("{} is handed, for bot", ids[1]));
    assert_eq!(home.state(&ids[0]), "cancelled");
}

#[test]
fn cancelling_all_spares_another_repositorys_broadcast_under_the_same_key() {
    let home = Home::new();
    let sent = [(1, "shop"), (2, "blog")].map(|(number, repository)| {
        home.sh(&format!("git init -q {repository}")).ok();
        let mut lane = Claude::stopped_in(&home, number, ".claude", home.path(repository));
        lane.start();
        (home.cmd("ccsend @repo --force --json --key k moved").current_dir(&lane.cwd).run().ok().field("id"), lane)
    });
    home.run(&format!("ccmail cancel {} --all", sent[0].0)).ok();
    assert_eq!(home.state(&sent[1].0), "queued");
}

#[test]
fn cancelling_all_reaches_those_who_were_named_and_those_whom_a_retry_added() {
    let home = Home::new();
    let (lane, _named) = (Claude::running(&home, 1), Claude::running(&home, 2));
    let send = format!("{} --also @all --key stop", uuid(2));
    let first = copies(&home, &lane, &send).remove(0);
    let _late = Claude::running(&home, 3);
    let ids = copies(&home, &lane, &send);
    home.run(&format!("ccmail cancel {first} --all")).ok();
    assert_eq!(Vec::from_iter(ids.iter().map(|id| home.state(id))), ["cancelled"; 3]);
}
