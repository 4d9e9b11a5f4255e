//! Old mail goes, and undelivered mail never does.

use crate::util::*;

/// A mailbox with one delivered message and one waiting, both long ago.
fn aged() -> (Home, String, String) {
    let (home, mut ids) = (Home::new(), Vec::new());
    ids.push(home.send(&format!("{} --force --key k delivered", uuid(1))));
    let mut watcher = home.watch(&uuid(1));
    until("the release", || home.state(&ids[0]) == "handed" && home.inflight() == 0);
    watcher.kill();
    ids.push(home.send(&format!("{} --force waiting", uuid(2))));
    home.run("ccmail gc").ok().says("deleted 0 messages");
    home.sh("find .claude/mailbox -type f -exec touch -t 202001010000 {} +").ok();
    (home, ids.remove(0), ids.remove(0))
}

#[test]
fn gc_deletes_old_mail_and_keeps_what_is_undelivered() {
    let (home, delivered, waiting) = aged();
    home.run("ccmail gc --dry-run").ok().says("would delete 1 message");
    assert_eq!(home.state(&delivered), "handed");
    home.run("ccmail gc").ok().says("deleted 1 message").says("kept 1 undelivered");
    home.run(&format!("ccmail status {delivered}")).exits(1).says("no message");
    assert_eq!(home.sh(&format!("find .claude/mailbox -name '{}*'", uuid(1))).out, "");
    assert_eq!(home.run(&format!("ccmail show {waiting} --raw")).ok().out, "waiting");
    assert!(home.mailbox(&format!("msgs/{}/{waiting}.md", uuid(2))).exists());
}

#[test]
fn gc_keeps_a_question_while_its_asker_waits() {
    let home = Home::new();
    let oracle = home.watch("oracle --json");
    let mut asker = home.spawn(&mut home.cmd("ccsend oracle --as asker --ask why"));
    let id = until_some("the question", || column(&oracle.json(), "id").pop());
    until("the release", || home.inflight() == 0);
    home.run("ccmail gc --older-than 0").ok().says("deleted 0 messages");
    home.send(&format!("asker --as oracle --re {id} because"));
    assert_eq!((asker.wait(), asker.out()), (0, "because\n".to_owned()));
}

#[test]
fn any_watcher_prunes_in_passing() {
    let (home, delivered, waiting) = aged();
    let _watcher = home.watch("other");
    until("the pruning", || home.run(&format!("ccmail status {delivered}")).code == 1);
    assert_eq!(home.state(&waiting), "queued");
}

/// The fixture was written by the first release, and is never edited.
#[test]
fn a_mailbox_of_format_1_opens_whole() {
    let home = Home::new();
    home.copy(&std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/mailbox-1"), ".claude/mailbox");
    home.sh("chmod -R go-rwx .claude/mailbox").ok();
    let mut log: Vec<String> = home
        .run("ccmail log --json")
        .ok()
        .json()
        .iter()
        .map(|line| format!("{} {} {}", line["to"], line["state"], &line["body"].to_string()[..6]))
        .collect();
    log.sort();
    let expected = [
        r#""alice" "queued" "reply"#,
        r#""bob" "answered" "asked"#,
        r#""bob" "cancelled" "oops!"#,
        r#""bob" "queued" "keyed"#,
        r#""bob" "queued" "large"#,
        r#""bob" "queued" "plain"#,
    ];
    assert_eq!(log, expected);
    home.run("ccsend @reviewer --key k keyed").ok().says("nothing was sent");
    let waiting = column(&home.run("ccarm bob --once --json").ok().json(), "body");
    assert_eq!(waiting, ["keyed".to_owned(), "large".repeat(2000), "plain".to_owned()]);
}
