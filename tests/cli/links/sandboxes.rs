//! A link is no way out of a sandbox.

use super::Pair;
use crate::claude::Claude;
use crate::scenes::sandboxed;
use crate::util::*;

/// `laptop` may do anything on `devbox`, as the host that dialled.
fn pair() -> Option<Pair> {
    Some(Pair::new("send")).filter(|pair| pair.laptop.has_namespaces())
}

#[test]
fn a_sandboxs_mail_stays_on_the_machine_until_the_user_lets_it_go() {
    let Some(Pair { laptop, devbox }) = &pair() else { return };
    let api = devbox.watch("api --json");
    laptop.write("key", "secret");
    let lift = "ccmail link allow devbox send --sandboxed";
    let id = sandboxed(laptop, "ccsend api@devbox --as lane --json --file key").says(lift).field("id");
    laptop.reaches(&id, "held");
    sandboxed(laptop, "ccsend @human@devbox --as lane see --attach key").says(lift);
    laptop.send("api@devbox --as script free");
    assert!(!api.shows("free").contains("secret"));
    assert_eq!(devbox.sh("grep -rl secret .claude").out, "");
    laptop.run("ccmail doctor").says(lift);
    sandboxed(laptop, lift).exits(1);
    laptop.run(lift).ok();
    api.shows("secret");
}

#[test]
fn a_sandbox_answers_mail_and_writes_to_the_person() {
    let Some(Pair { laptop, devbox }) = &pair() else { return };
    let (api, lane) = (devbox.watch("api --json"), laptop.watch("lane --json"));
    let question = devbox.send("lane@laptop --as api why");
    lane.shows("why");
    sandboxed(laptop, &format!("ccsend --as lane --re {question} because")).ok();
    api.shows("because");
    sandboxed(laptop, "ccsend @human@devbox --as lane done").ok();
    until("the person's mail", || devbox.run("ccmail inbox").out.contains("| done"));
}

#[test]
fn a_sandbox_reads_no_far_transcript() {
    let Some(Pair { laptop, devbox }) = &pair() else { return };
    Claude::stopped(devbox, 1).human("the password").reply("noted");
    let read = "ccread a0000001@devbox";
    assert!(!sandboxed(laptop, read).exits(1).says("devbox read --sandboxed").out.contains("password"));
    laptop.run("ccmail link allow devbox read --sandboxed").ok();
    until("the reading", || sandboxed(laptop, read).out.contains("the password"));
}
