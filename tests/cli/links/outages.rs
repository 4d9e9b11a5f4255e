//! A link that is down, cannot be made, or comes back.

use super::{Pair, Site};
use crate::claude::Claude;
use crate::scenes::drain;
use crate::util::*;

#[test]
fn a_send_is_refused_while_the_link_is_down_and_forced_mail_waits() {
    let pair @ Pair { laptop, devbox } = &Pair::new("reply");
    let api = devbox.watch("api --json");
    laptop.run("ccsend --list --hosts").ok();
    pair.cut();
    laptop.run("ccsend api@devbox hi").exits(1).says("No route to host").says("--force");
    laptop.run("ccsend unlisted@devbox --force hi").exits(1).says("a full id");
    let bodies: Vec<String> = (0..20).map(|number| format!("lead-{number}")).collect();
    let ids: Vec<String> =
        bodies.iter().map(|body| laptop.send(&format!("api@devbox --as lead --force {body}"))).collect();
    let never_offered = laptop.send("api@devbox --force oops");
    laptop.run(&format!("ccmail cancel {never_offered}")).ok();
    laptop.run("ccmail gc --older-than 0").ok();
    assert_eq!((laptop.state(&ids[0]), &laptop.link("devbox")["waiting"]), ("queued".to_owned(), &20.into()));
    laptop.run("ccmail doctor").exits(1).says("the link to devbox is down, with 20 messages waiting");
    pair.mend();
    laptop.reaches(&ids[19], "handed");
    assert_eq!(column(&api.json(), "body"), bodies);
}

#[test]
fn mail_is_not_pruned_before_its_host_can_be_told_its_end() {
    let pair @ Pair { laptop, devbox } = &Pair::new("reply");
    drain(devbox, "api");
    let [told, abandoned] = ["one", "two"].map(|body| laptop.send(&format!("api@devbox --force {body}")));
    until("their arrival", || devbox.run("ccmail log").out.contains("two"));
    pair.cut();
    assert_eq!(drain(devbox, "api").len(), 2);
    let is_kept = |id: &str| devbox.mailbox(&format!("msgs/api/{id}.md")).exists();
    let long_ago = devbox.mailbox(&format!("msgs/api/{abandoned}.log"));
    devbox.cmd("touch -t 202001010000").arg(long_ago).run().ok();
    until("the old one's pruning", || {
        devbox.run("ccmail gc --older-than 0").ok();
        !is_kept(&abandoned)
    });
    pair.mend();
    laptop.reaches(&told, "handed");
    devbox.run("ccmail gc --older-than 0").ok();
    assert!(!is_kept(&told));
}

/// Has a `cancel` stand still while its host confirms and the mailbox is pruned. Returns its exit code.
fn cancel_across_a_pruning() -> i32 {
    let pair @ Pair { laptop, devbox } = &Pair::new("reply");
    drain(devbox, "api");
    let [id, later] = ["one", "two"].map(|body| laptop.send(&format!("api@devbox --force {body}")));
    until("their arrival", || devbox.run("ccmail log").out.contains("two"));
    pair.cut();
    let mut cancel = laptop.spawn(&mut laptop.cmd(&format!("ccmail cancel {id}")));
    until("its recall", || laptop.read(&format!(".claude/mailbox/msgs/link---devbox/{id}.log")).contains("recalled"));
    cancel.signal(Signal::SIGSTOP);
    pair.mend();
    laptop.reaches(&id, "cancelled");
    laptop.run(&format!("ccmail cancel {later}"));
    until("a pruning", || {
        laptop.run("ccmail gc --older-than 0").ok();
        !laptop.mailbox(&format!("msgs/link---devbox/{later}.md")).exists()
    });
    cancel.signal(Signal::SIGCONT);
    cancel.wait()
}

#[test]
fn pruning_does_not_hide_from_cancel_that_it_worked() {
    // A command that was stopped between a look and its check of the time never looks again, and exits with 3.
    assert_eq!((0..3).map(|_| cancel_across_a_pruning()).find(|&code| code != 3), Some(0));
}

#[test]
fn a_session_is_told_of_mail_that_the_link_has_given_up() {
    let pair @ Pair { laptop, devbox } = &Pair::new("reply");
    let lead = Claude::stopped_in(laptop, 1, ".claude", laptop.path("proj"));
    let own = laptop.armed(&lead.id, laptop.spawn(&mut lead.cmd("ccarm --json")));
    let api = devbox.watch("api --json");
    laptop.run("ccsend --list --hosts").ok();
    pair.cut();
    laptop.write("build.log", "failed");
    laptop.write("long", "x".repeat(20_000));
    let [textless, fileless, whole] = ["--file long", "--attach build.log see", "whole"]
        .map(|rest| lead.run(&format!("ccsend api@devbox --json --force {rest}")).ok().field("id"));
    laptop.sh(&format!("cd .claude/mailbox/msgs/link---devbox && rm {textless}.md {fileless}.*.build.log")).ok();
    pair.mend();
    for id in [textless, fileless] {
        own.shows(&format!("Your message {id} to api@devbox is unconfirmed"));
    }
    laptop.reaches(&whole, "handed");
    assert_eq!(column(&api.json(), "body"), ["whole"]);
}

#[test]
fn a_cancellation_that_the_far_side_has_not_confirmed_is_exit_3() {
    let pair @ Pair { laptop, devbox } = &Pair::new("reply");
    drain(devbox, "api");
    let id = laptop.send("api@devbox --force oops");
    until("its arrival", || devbox.run("ccmail log").out.contains("oops"));
    pair.cut();
    laptop.run(&format!("ccmail cancel {id}")).exits(3);
    assert_eq!(laptop.state(&id), "queued");
    pair.mend();
    laptop.reaches(&id, "cancelled");
    assert_eq!(drain(devbox, "api").len(), 0);
}

#[test]
fn after_a_reboot_one_session_brings_the_link_back() {
    let pair @ Pair { laptop, devbox } = &Pair::new("send");
    [(laptop, "lead"), (devbox, "api")].iter().for_each(|(site, id)| _ = drain(site, id));
    let api = devbox.watch("api --json");
    laptop.run("ccsend --list --hosts").ok();
    pair.cut();
    laptop.send("api@devbox --force out");
    devbox.send(&format!("{}@laptop --force back", uuid(1)));
    laptop.kill_link("");
    std::fs::remove_file(laptop.path("cut")).unwrap();
    let lead = laptop.spawn(&mut laptop.cmd(&format!("ccarm {}", uuid(1))));
    api.shows("\"out\"");
    lead.shows("| back");
}

#[test]
fn a_send_outlasts_the_link_process_that_took_its_call() {
    let Pair { laptop, devbox } = &Pair::new("reply");
    let _api = devbox.watch("api --json");
    nix::sys::signal::kill(devbox.link_process("laptop").unwrap(), Signal::SIGSTOP).unwrap();
    let calls = || laptop.mailbox("links/calls").metadata().unwrap().modified().unwrap();
    let (before, mut send) = (calls(), laptop.spawn(&mut laptop.cmd("ccsend api@devbox hi")));
    until("the call being taken", || calls() > before && laptop.sh("ls .claude/mailbox/links/calls").out.is_empty());
    laptop.kill_link("");
    devbox.kill_link("laptop");
    let _link = laptop.spawn(&mut laptop.cmd("ccmail link run"));
    assert_eq!(send.wait(), 0, "{}", send.out());
}

#[test]
fn a_far_mailbox_that_was_deleted_is_given_its_mail_again() {
    let pair @ Pair { laptop, devbox } = &Pair::new("reply");
    drain(devbox, "api");
    let id = laptop.send("api@devbox --force precious");
    until("its arrival", || devbox.run("ccmail log").out.contains("precious"));
    pair.cut();
    std::fs::remove_dir_all(devbox.mailbox("")).unwrap();
    pair.mend();
    devbox.watch("api --json").shows("precious");
    until("its end", || crate::scenes::is_final(laptop, &id));
}

#[test]
fn a_link_is_saved_only_if_its_command_answers() {
    let (laptop, devbox) = (Site::new(), Site::new());
    laptop.run("ccmail link add devbox -- no-such-program").exits(1).says("install no-such-program");
    laptop.run("ccmail link add devbox -- env -i PATH=/usr/bin:/bin HOME=/none").exits(1).says("--program");
    laptop.run("ccmail link add devbox -- true").exits(1).says("its command ended");
    laptop.run("ccmail link add devbox -- env").exits(1).says("leads back to this same account");
    laptop.run("ccmail link add ../etc -- env").exits(2);
    laptop.executable("bin/newer", r"printf '\036ccmail-link/2 0 0\n'; cat >/dev/null");
    laptop.run("ccmail link add devbox -- newer").exits(1).says("version 2").says("install the same version");
    laptop.write("cut", "");
    laptop.add(&devbox, "devbox").exits(1).says("No route to host");
    assert_eq!(laptop.run("ccmail link --json").ok().out, "");
}

#[test]
fn a_far_ccmail_is_found_in_the_usual_folders_behind_a_banner() {
    let (laptop, devbox) = (Site::new(), Site::new());
    devbox.sh("mkdir -p .local/bin && ln -s $(command -v ccmail) .local/bin").ok();
    let far = format!("HOME={} PATH=/usr/bin:/bin", devbox.path("").display());
    laptop.executable("bin/login", &format!(r#"printf 'Welcome\nno line end'; exec env -i {far} "$@""#));
    laptop.run("ccmail link add devbox -- login").ok();
    assert_eq!(laptop.link("devbox")["state"], "up");
}

#[test]
fn two_hosts_cannot_share_a_name() {
    let Pair { laptop, devbox } = &Pair::new("reply");
    let other = Site::new();
    other.add(devbox, "devbox --as laptop").exits(1).says("another host that is called laptop").says("--as NAME");
    other.add(devbox, "devbox --as desktop").ok();
    laptop.add(devbox, "twin --as laptop").exits(1).says("is linked as devbox");
    assert_eq!(laptop.link("devbox")["state"], "up");
}

#[test]
fn a_removed_link_keeps_its_mail_and_stays_removed() {
    let Pair { laptop, devbox } = &Pair::new("reply");
    let id = laptop.send(&format!("{}@devbox --force kept", uuid(1)));
    devbox.run("ccmail link remove laptop").ok();
    until("the refusal", || laptop.link("devbox")["error"].to_string().contains("removed its link"));
    laptop.run("ccmail link remove devbox").ok().says("1 message may still be unseen, and will be kept");
    laptop.run("ccmail doctor").exits(1).says("devbox is no longer a link");
    until("the process's end", || laptop.link_process("").is_none());
    laptop.add(devbox, "devbox --as laptop").ok();
    let _watcher = devbox.watch(&format!("{} --json", uuid(1)));
    laptop.reaches(&id, "handed");
}

#[test]
fn a_machine_with_no_link_starts_no_process() {
    let site = Site::new();
    let _watcher = site.watch("api");
    site.send("api --wait hi");
    site.heartbeats("api");
    site.run("ccmail link").ok().says("no links");
    assert!(!site.mailbox("link---.armed").exists() && !site.mailbox("links").exists());
}

#[test]
#[cfg(debug_assertions)]
fn a_far_disk_that_fills_up_loses_nothing() {
    // At most points, the send waits for a host that cannot answer.
    let were_held_up = at_once((1..40).step_by(3), |point| {
        let (laptop, devbox) = (Site::new(), Site::new());
        let far = format!("HOME={}", devbox.path("").display());
        let dial =
            format!(r#"fault=$(cat "$HOME/fault"); echo "$fault" >>"$HOME/dialled"; exec env {far} $fault "$@""#);
        laptop.executable("bin/dial", &dial);
        let api = devbox.watch("api --json");
        laptop.write("fault", "");
        laptop.run("ccmail link add devbox --as laptop -- dial").ok();
        until("a first message", || laptop.run("ccsend api@devbox --as lead --wait lead-0").code == 0);
        laptop.write("fault", format!("CCMAIL_FAULT=full:{point}"));
        devbox.kill_link("laptop");
        until("a far process with the fault", || laptop.read("dialled").contains("full"));
        let send = || laptop.run("ccsend api@devbox --as lead --force --json --wait --timeout 2 lead-1").json().pop();
        let sent = until_some("the send", send);
        laptop.write("fault", "");
        laptop.kill_link("");
        laptop.sees_up("devbox");
        laptop.reaches(sent["id"].as_str().unwrap(), "handed");
        assert_nothing_lost(&api.json(), &["lead-0", "lead-1"].map(str::to_owned));
        sent["state"] == "queued"
    });
    assert!(were_held_up[0], "a disk that was full from the start took the message");
}
