//! `gc` sweeps the state folder.

use crate::claude::Claude;
use crate::util::*;

#[test]
fn gc_forgets_what_was_kept_for_sessions_that_are_gone() {
    let home = Home::new();
    let [reader, kept, gone] = [1, 2, 3].map(|number| Claude::stopped(&home, number));
    for (session, caller) in [(&kept, &reader), (&gone, &reader), (&kept, &gone)] {
        session.human("hello");
        caller.run(&format!("ccread {} --new", session.id)).ok();
    }
    for file in [format!("asked/{}", kept.id), format!("asked/{}", gone.id), format!("starts/{}", gone.id)] {
        home.write(&format!(".local/state/ccmail/{file}"), "");
    }
    for file in ["read/shell/a-subagent", "bypass/note", "machine-id"] {
        home.write(&format!(".local/state/ccmail/{file}"), "");
    }
    std::fs::remove_file(&gone.transcript).unwrap();
    let left = || {
        let listing = home.sh("cd .local/state/ccmail && find . -type f | LC_ALL=C sort").out;
        let short = listing.replace(&reader.id, "reader").replace(&kept.id, "kept").replace(&gone.id, "gone");
        short.lines().map(|line| &line[2..]).collect::<Vec<_>>().join(" ")
    };
    let before = left();
    assert!(before.contains("read/gone/kept") && before.contains("read/reader/gone"), "{before}");

    home.sh("ccmail gc && ccmail gc --older-than 0 --dry-run").ok();
    assert_eq!(left(), before);
    home.run("ccmail gc --older-than 0").ok();
    assert_eq!(left(), "asked/kept bypass/note machine-id read/reader/kept read/shell/a-subagent starts/gone");
    home.sh("find .local/state -type f -exec touch -t 202001010000 {} + && ccmail gc").ok();
    assert_eq!(left(), "asked/kept machine-id read/reader/kept");
}

#[test]
fn gc_keeps_a_bookmark_that_is_still_polled() {
    let home = Home::new();
    let [reader, quiet] = [1, 2].map(|number| Claude::stopped(&home, number));
    quiet.human("hello");
    let poll = || reader.run(&format!("ccread {} --new", quiet.id)).out;
    assert!(poll().contains("hello"));
    std::fs::remove_file(&reader.transcript).unwrap();
    home.sh("find .local/state -type f -exec touch -t 202001010000 {} +").ok();
    assert_eq!(poll(), "");
    home.run("ccmail gc").ok();
    assert_eq!(poll(), "");
}
