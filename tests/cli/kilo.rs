//! Kilo, and that it is never taken for opencode, whose fork it is.

use engine::wording::quote;

use crate::opencode::Store;
use crate::util::{Home, Run};

const IN_KILO: &str = "export OPENCODE=1 KILO_PID=$$ CCMAIL_KILO_SESSION=ses_kilo";
const IN_OPENCODE: &str = "export OPENCODE=1 OPENCODE_PID=$$ CCMAIL_OPENCODE_SESSION=ses_opencode";

#[test]
fn each_has_its_own_sessions_and_is_resumed_by_its_own_command() {
    let home = Home::new();
    Store::at(&home, ".local/share/opencode/opencode.db").with_session("ses_opencode");
    Store::at(&home, ".local/share/kilo/kilo.db").with_session("ses_kilo");
    Store::at(&home, ".local/share/kilo/opencode-dev.db").with_session("ses_inherited");
    home.sh("mkdir bin && ln -s /bin/echo bin/kilo && ln -s /bin/echo bin/opencode").ok();
    for (id, agent) in [("ses_opencode", "opencode"), ("ses_kilo", "kilo"), ("ses_inherited", "kilo")] {
        let list = home.run("ccread --json").ok().json();
        assert_eq!(list.iter().find(|row| row["id"] == id).unwrap()["agent"], agent);
        home.run(&format!("ccmail resume {id} --dry-run")).ok().says(&format!("{agent} --session {id}"));
    }
}

#[test]
fn the_nearer_of_the_two_is_the_caller() {
    let home = Home::new();
    home.sh("mkdir bin && ln -s /bin/sh bin/.kilo && ln -s /bin/sh bin/opencode").ok();
    let inside = |program: &str, setup: &str, inner: &str| {
        format!("{program} -c {}", quote(&format!("{setup}; {inner}; exit $?")))
    };
    let kilo = |inner: &str| inside(".kilo", IN_KILO, inner);
    let opencode = |inner: &str| inside("opencode", IN_OPENCODE, inner);
    let whoami = "ccmail whoami --json";
    assert_eq!(home.sh(&opencode(&kilo(whoami))).ok().field("id"), "ses_kilo");
    assert_eq!(home.sh(&kilo(&opencode(whoami))).ok().field("id"), "ses_opencode");
    let without_plugin = inside(".kilo", "export KILO_PID=$$", whoami);
    home.sh(&opencode(&without_plugin)).exits(3).says("inside Kilo");
    // In a sandbox no ancestor is in sight, and the variable that both set must not count as opencode's claim.
    let sandboxed = home.cmd(whoami).env("OPENCODE", "1").env("CCMAIL_KILO_SESSION", "ses_kilo").run();
    assert_eq!(sandboxed.ok().field("agent"), "kilo");
}

#[test]
fn removing_one_plugin_leaves_the_other() {
    let home = Home::new();
    home.run("ccmail setup kilo opencode --yes").ok();
    let plugin = home.read(".config/kilo/plugins/ccmail.js");
    assert!(plugin.contains("CCMAIL_KILO_SESSION") && plugin.contains("KILO_DB") && !plugin.contains("OPENCODE"));
    home.run("ccmail doctor").says("Kilo is set up");
    home.run("ccmail setup kilo --remove --yes").ok();
    assert!(!home.path(".config/kilo").exists() && home.path(".config/opencode/plugins/ccmail.js").exists());
}
