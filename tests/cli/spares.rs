//! The empty files that a watcher keeps ready for the next message.

use std::os::unix::fs::MetadataExt;

use crate::util::*;

const SPARES: [&str; 3] = ["spare-body", "spare-inbox", "spare-record"];

fn ready(home: &Home) -> Running {
    let watcher = home.watch("bot --json");
    until("the spares", || SPARES.iter().all(|name| home.mailbox("msgs/bot").join(name).exists()));
    watcher
}

#[test]
fn a_message_makes_no_file_of_its_own() {
    let home = Home::new();
    let (_watcher, inode) = (ready(&home), |name: &str| home.mailbox(name).metadata().unwrap().ino());
    let spares = SPARES.map(|name| inode(&format!("msgs/bot/{name}")));
    let id = home.send("bot --wait hello");
    assert_eq!([inode(&format!("msgs/bot/{id}.md")), inode("bot.inbox"), inode(&format!("msgs/bot/{id}.log"))], spares);
}

#[test]
fn a_spare_that_is_linked_or_filled_is_not_written() {
    for plant in ["ln -f ~/outside $name", "ln -sf ~/outside $name", "echo litter >$name"] {
        let home = Home::new();
        let watcher = ready(&home);
        home.write("outside", "");
        watcher.signal(Signal::SIGSTOP);
        home.sh(&format!("cd .claude/mailbox/msgs/bot && for name in spare-*; do {plant}; done")).ok();
        watcher.signal(Signal::SIGCONT);
        for body in ["a", "b"] {
            home.send(&format!("bot --wait {body}"));
        }
        assert_eq!(
            (column(&watcher.json(), "body"), home.read("outside"), watcher.err()),
            (vec!["a".to_owned(), "b".to_owned()], String::new(), String::new())
        );
    }
}
