//! Has a release's own binaries write its fixtures. `tests/fixtures/released/README.md` says how to run this.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::fixture::{files_of, save};
use super::*;

struct Release {
    name: String,
    binaries: PathBuf,
}

impl Release {
    /// Puts its commands before the current ones. They are copies, so that they know no path outside the home.
    fn install(&self, home: &Home) {
        home.copy(&self.binaries, "bin");
    }

    fn home(&self) -> Home {
        let home = Home::new();
        self.install(&home);
        home
    }

    fn save(&self, name: &str, home: &Home, said: Value) {
        save(&self.name, name, &[home], vec![files_of(home)], said);
    }
}

#[test]
#[ignore = "writes fixtures, and needs CCMAIL_RELEASED_BINARIES"]
fn write_the_fixtures_of_a_release() {
    let binaries = PathBuf::from(std::env::var_os("CCMAIL_RELEASED_BINARIES").unwrap());
    let release = Release { name: binaries.file_name().unwrap().to_str().unwrap().to_owned(), binaries };
    [states, routes, waiting, setup, setup_without_record].iter().for_each(|write| write(&release));
    if release.name != FIRST {
        [link, watch, checkpoint].iter().for_each(|write| write(&release));
    }
}

/// Leaves a message in each state that needs an agent. Returns the sessions whose mail is not final.
fn mail_to_agents(home: &Home) -> [Claude<'_>; 4] {
    let [seeing, previewing, slow, dropping, refusing, holding] =
        [1, 2, 3, 4, 5, 6].map(|number| Claude::running(home, number));
    let watcher = seeing.watch();
    let id = home.send(&format!("{} seen", seeing.id));
    seeing.wake(&watcher.shows("[end of message")).reply("noted");
    home.reaches(&id, "seen");
    previewed(&previewing);

    slow.set_status("busy");
    let _watcher = slow.watch();
    home.reaches(&home.send(&format!("{} handed", slow.id)), "handed");
    home.settings("redeliver_after = 0.1");
    let _watcher = dropping.watch();
    home.reaches(&home.send(&format!("{} unconfirmed", dropping.id)), "unconfirmed");

    stopped_by_policy(&refusing, "refuse");
    stopped_by_policy(&holding, "hold");
    [previewing, slow, dropping, holding]
}

fn states(release: &Release) {
    let (home, to) = (release.home(), uuid(9));
    let _sessions = mail_to_agents(&home);
    let question = home.send(&format!("{to} --as alice --force why"));
    assert_eq!(column(&drain(&home, &to), "body"), ["why"]);
    home.send(&format!("alice --as {to} --re {question} because"));
    home.run(&format!("ccmail cancel {}", home.send(&format!("{to} cancelled")))).ok();
    home.reaches(&home.send(&format!("{to} --ttl 1ms expired")), "expired");
    let [_, withdrawn, _] = ["small", "withdrawn", &large()].map(|body| home.send(&format!("{to} {body}")));
    let states: BTreeSet<String> = column(&home.run("ccmail log --json").ok().json(), "state").into_iter().collect();
    assert_eq!(states.len(), 10, "{states:?}");
    release.save("states", &home, json!({"log": history(&home), "question": question, "withdrawn": withdrawn}));
}

fn routes(release: &Release) {
    let (home, old, new) = (release.home(), uuid(1), uuid(2));
    home.run("ccmail name api --as first").ok();
    let keyed = home.send("@api --force --key build-1 keyed");
    home.append("script", plain_line("plain"));
    home.send(&format!("{old} --force before-clear"));
    drop(hooked_client(&home, "gemini", &[(&old, "startup"), (&new, "clear")]));
    release.save("routes", &home, json!({"keyed": keyed}));
}

fn waiting(release: &Release) {
    let (home, to) = (release.home(), uuid(1));
    home.send(&format!("{to} --force sent"));
    home.append(&to, plain_line("appended"));
    release.save("waiting", &home, Value::Null);
}

fn setup(release: &Release) {
    let home = before_setup();
    release.install(&home);
    let qwen = if release.name == FIRST { "" } else { " qwen" };
    home.run(&format!("ccmail setup claude codex pi opencode gemini copilot{qwen} --yes")).ok();
    release.save("setup", &home, Value::Null);
}

fn setup_without_record(release: &Release) {
    let home = release.home();
    home.write(".claude/settings.json", r#"{"permissions": {"ask": ["Bash(ccsend *--force*)"]}}"#);
    home.sh("ccmail setup claude gemini pi --yes && rm -r .local/state").ok();
    release.save("setup-without-record", &home, Value::Null);
}

fn link(release: &Release) {
    let pair @ Pair { laptop, devbox } = &Pair { laptop: Site::new(), devbox: Site::new() };
    [laptop, devbox].into_iter().for_each(|site| release.install(site));
    laptop.add(devbox, "devbox --as laptop --allow send").ok();
    drain(devbox, "api");
    laptop.run("ccsend --list --hosts").ok();
    pair.cut();
    let id = laptop.send("api@devbox --as lead --force before");
    laptop.kill_link("");
    assert_eq!(laptop.state(&id), "queued");
    laptop.kill_link("");
    save(&release.name, "link", &[laptop, devbox], vec![files_of(laptop), files_of(devbox)], json!({"id": id}));
}

fn watch(release: &Release) {
    let home = release.home();
    let lane = Claude::running(&home, 1);
    lane.run("ccmail name api").ok();
    lane.human("go").set_status("busy");
    home.run("ccmail watch @api --as lead").ok();
    release.save("watch", &home, Value::Null);
}

fn checkpoint(release: &Release) {
    let home = release.home();
    let session = before_checkpoint(&home);
    let taken = home.sh(&format!("cd proj && ccmail checkpoint {} --json", session.id)).ok();
    home.sh("git -C proj notes --ref ccmail show >note").ok();
    release.save("checkpoint", &home, json!({"commit": taken.field("commit")}));
}
