//! `ccmail doctor --self-test` passes where ccmail can work around the system, and names the cause where it cannot.

use super::{foreign, has_strace};
use crate::util::*;

const SELF_TEST: &str = "ccmail doctor --self-test --json";

fn faults(ran: &Ran) -> String {
    let lines = ran.json().into_iter().filter(|line| line["level"] == "fault");
    lines.map(|line| format!("{}\n", line["finding"])).collect()
}

#[test]
fn it_passes_here_and_leaves_the_real_mailbox_alone() {
    let home = Home::new();
    let session = crate::claude::Claude::running(&home, 1);
    let watcher = home.watch("bot");
    let before = home.sh("find . ! -path './logs*' | sort").out;
    assert_eq!(session.run(SELF_TEST).ok().says("on Linux").json().len(), 9);
    assert_eq!(
        (home.sh("find . ! -path './logs*' ! -name pruned | sort").out, watcher.out()),
        (before.replace("./.claude/mailbox/pruned\n", ""), String::new())
    );
}

#[test]
fn it_passes_with_every_answer_that_has_a_way_around_it_and_fails_where_nothing_says_what_was_read() {
    // Each of the first two runs waits out the self-test's patience, so they run at once.
    let (home, other) = (Home::new(), Home::new());
    let mut untold = other.spawn(&mut foreign("zero-count", other.cmd(SELF_TEST)));
    let answers = "zero-count pipe-size small-pipe half-close nfs fold-case lost-race";
    // The report goes to a file, since it is longer than that pipe takes at once.
    let mut test = home.spawn(&mut foreign(answers, home.cmd(SELF_TEST)));
    // Here, a socket's free space is counted with the `ioctl` that is forced to zero, so sockets are tried apart.
    let found = faults(&Ran { code: test.wait(), out: test.out(), err: test.err() });
    assert!(found.lines().count() == 1 && found.contains("mail in a socket"), "{found}");
    foreign("half-close", home.cmd(SELF_TEST)).env("CCMAIL_FAULT", "free-space").run().ok();

    let found = faults(&Ran { code: untold.wait(), out: untold.out(), err: untold.err() }.exits(1));
    assert_eq!(found.matches("until it is read: the system will not say what was read").count(), 2, "{found}");
}

#[test]
fn it_fails_with_the_cause_where_files_cannot_be_locked_synced_or_created() {
    let home = Home::new();
    if has_strace(&home) {
        for (calls, error, cause) in [
            ("flock", "EBADF", "Bad file descriptor"),
            ("flock", "ENOLCK", "No locks available"),
            ("fsync,fdatasync", "EINVAL", "Invalid argument"),
        ] {
            let tracing =
                format!("strace -f --seccomp-bpf -qq -o /dev/null -e trace={calls} -e inject={calls}:error={error}");
            let found = faults(&home.run(&format!("{tracing} {SELF_TEST}")).exits(1));
            assert!(found.contains("a synced message wakes its watcher") && found.contains(cause), "{found}");
        }
    }
    let found = faults(&foreign("never-creates", home.cmd(SELF_TEST)).run().exits(1));
    assert!(found.contains("No such file or directory"), "{found}");
}

#[test]
fn it_fails_where_processes_are_hidden() {
    let home = Home::new();
    if home.has_namespaces() {
        let hide =
            "mkdir empty && mount --bind empty /proc && mkdir /proc/self && ln -s $(command -v ccmail) /proc/self/exe";
        let found = faults(
            &home.program("unshare").args(["-Urm", "sh", "-c", &format!("{hide} && {SELF_TEST}")]).run().exits(1),
        );
        assert!(found.contains("the system hides other processes"), "{found}");
    }
}

#[test]
fn it_names_a_full_disk_and_a_refused_mailbox_and_clears_up_after_an_earlier_run() {
    let home = Home::new();
    home.sh("mkdir -p .claude/mailbox/.self-test.old && touch -t 202001010000 .claude/mailbox/.self-test.old").ok();
    home.sh("chmod 777 .claude/mailbox").ok();
    assert!(faults(&home.run(SELF_TEST).exits(1)).contains("other users"));
    assert_eq!(home.run("ls -A .claude/mailbox").out, "");
    if home.has_namespaces() {
        let script = format!("mount -t tmpfs -o size=64k,mode=700 small .claude/mailbox && {SELF_TEST}");
        let found = faults(&home.program("unshare").args(["-Urm", "sh", "-c", &script]).run().exits(1));
        assert!(found.lines().count() == 1 && found.contains("No space left"), "{found}");
    }
}
