//! The default carrier, against a real `sshd` on loopback.

use std::net::TcpStream;

use super::{Pair, Site, exchange, free_port};
use crate::claude::Claude;
use crate::util::*;

/// Starts an `sshd` that logs in to `devbox`, and gives `laptop` an `ssh` that knows only that. `options` go before the key.
fn sshd(Pair { laptop, devbox }: &Pair, passphrase: &str, options: &str) -> Running {
    let (port, near, far) = (free_port(), laptop.path(""), devbox.path(""));
    let (near, far, binaries) = (near.display(), far.display(), bin_dir().display());
    laptop.sh(&format!("ssh-keygen -q -t ed25519 -N '{passphrase}' -f key")).ok();
    devbox.sh("ssh-keygen -q -t ed25519 -N '' -f host_key && mkdir -p /run/sshd").ok();
    devbox.write("authorized", format!("{options} {}", laptop.read("key.pub")));
    devbox.write(".bashrc", "echo Welcome to the dev box");
    devbox.write(
        "sshd_config",
        format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {far}/host_key\nAuthorizedKeysFile {far}/authorized\nPidFile none
            UsePAM no\nStrictModes no\nPermitUserRC no\nSetEnv CCMAIL_FAULT_HASTE={HASTE} HOME={far} PATH={binaries}:/usr/bin:/bin\n"
        ),
    );
    laptop.write("known", format!("devbox {}", devbox.read("host_key.pub")));
    laptop.write(
        "ssh_config",
        format!(
            "HostName 127.0.0.1\nPort {port}\nHostKeyAlias devbox\nIdentityFile {near}/key\nIdentitiesOnly yes
            IdentityAgent none\nUserKnownHostsFile {near}/known\nGlobalKnownHostsFile /dev/null\n"
        ),
    );
    laptop.executable("bin/ssh", &format!(r#"exec /usr/bin/ssh -F {near}/ssh_config "$@""#));
    let server = devbox.spawn(&mut devbox.cmd(&format!("/usr/sbin/sshd -D -e -f {far}/sshd_config")));
    until("sshd listening", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    server
}

fn unlinked() -> Pair {
    Pair { laptop: Site::new(), devbox: Site::new() }
}

#[test]
#[ignore = "needs sshd and root"]
fn mail_flows_over_ssh_behind_a_banner() {
    let pair = unlinked();
    let _server = sshd(&pair, "", "");
    pair.laptop.run("ssh devbox true").ok().says("Welcome");
    pair.laptop.run("ccmail link add devbox --as laptop --allow send").ok();
    exchange(&pair);
}

#[test]
#[ignore = "needs sshd and root"]
fn a_forced_command_fixes_the_name_and_the_level() {
    let pair @ Pair { laptop, devbox } = &unlinked();
    let _server = sshd(pair, "", r#"restrict,command="ccmail link serve --peer runner --allow send""#);
    laptop.run("ccmail link add devbox --as laptop").ok();
    let api = devbox.watch("api --json");
    laptop.send("api@devbox --wait hi");
    assert_eq!(api.json()[0]["from"]["host"], "runner");
    laptop.run("ccread api@devbox").exits(1).says("has the level send");
}

#[test]
#[ignore = "needs sshd and root"]
fn each_failure_of_ssh_names_its_fix() {
    let pair @ Pair { laptop, .. } = &unlinked();
    let mut server = sshd(pair, "a passphrase", "");
    laptop.run("ccmail link add devbox").exits(1).says("Permission denied").says("ssh-add");
    laptop.write("known", "");
    laptop.run("ccmail link add devbox").exits(1).says("check the host's key");
    server.kill();
    laptop.run("ccmail link add devbox").exits(1).says("Connection refused");
}

/// Adds `lines` to the front of the user's own configuration.
fn configure(laptop: &Site, lines: &str) {
    laptop.write("ssh_config", format!("{lines}\n{}", laptop.read("ssh_config")));
}

/// Has each `ssh` of the user's share one connection.
fn share_connections(laptop: &Site) {
    configure(laptop, &format!("ControlMaster auto\nControlPath {}", laptop.path("master").display()));
}

/// The user's own session, which prints "finished" once the file `go` exists on the far host.
fn users_shell(laptop: &Site) -> Running {
    let shell = laptop
        .spawn(laptop.cmd("ssh devbox").arg("until [ -e ~/go ]; do echo in || exit; sleep 0.1; done; echo finished"));
    shell.shows("in\n");
    shell
}

#[test]
#[ignore = "needs sshd and root"]
fn the_end_of_a_link_leaves_the_users_shell_alone() {
    let pair @ Pair { laptop, devbox } = &unlinked();
    let _server = sshd(pair, "", "");
    share_connections(laptop);
    laptop.run("ccmail link add devbox --as laptop").ok();
    let mut shell = users_shell(laptop);
    laptop.run("ccmail link remove devbox").ok();
    until("the link's end", || devbox.link_process("laptop").is_none());
    devbox.write("go", "");
    assert_eq!((shell.wait(), shell.out().contains("finished")), (0, true));
}

#[test]
#[ignore = "needs sshd and root"]
fn a_link_takes_no_port_forwards_no_agent_and_runs_no_other_command() {
    let pair @ Pair { laptop, devbox } = &unlinked();
    let _server = sshd(pair, "", "");
    let (port, socket) = (free_port(), laptop.path("agent"));
    let _agent = laptop.spawn(laptop.cmd("ssh-agent -D -a").arg(&socket));
    until("the agent", || socket.exists());
    let forwards =
        format!("LocalForward 127.0.0.1:{port} 127.0.0.1:1\nForwardAgent yes\nIdentityAgent {}", socket.display());
    configure(laptop, &forwards);
    laptop.run("ccmail link add devbox --as laptop").ok();
    laptop.run("ssh -o ExitOnForwardFailure=yes devbox env").ok().says("SSH_AUTH_SOCK");
    let server = until_some("the far process", || devbox.link_process("laptop"));
    assert!(!std::fs::read_to_string(format!("/proc/{server}/environ")).unwrap().contains("SSH_AUTH_SOCK"));

    configure(laptop, "RemoteCommand exec sh\nRequestTTY force\nPermitLocalCommand yes\nLocalCommand touch ~/ran");
    devbox.kill_link("laptop");
    until("the next connection", || devbox.link_process("laptop").is_some());
    assert!(!laptop.path("ran").exists());
}

#[test]
#[ignore = "needs sshd and root"]
fn a_link_comes_up_beside_a_stale_master_and_through_a_needed_one() {
    let pair @ Pair { laptop, devbox } = &unlinked();
    let _server = sshd(pair, "", "");
    share_connections(laptop);
    let master = users_shell(laptop);
    master.signal(Signal::SIGSTOP);
    laptop.run("ccmail link add devbox --as laptop").ok();
    master.signal(Signal::SIGCONT);

    // As when the login takes a password or a touch, which only the user can give.
    std::fs::remove_file(laptop.path("key")).unwrap();
    devbox.kill_link("laptop");
    until("the next connection", || devbox.link_process("laptop").is_some());
    devbox.write("go", "");
}

#[test]
#[ignore = "needs sshd and root"]
fn a_watch_does_not_hurry_logins_that_are_refused() {
    let pair @ Pair { laptop, devbox } = &unlinked();
    let server = sshd(pair, "", "");
    laptop.run("ccmail link add devbox --as laptop").ok();
    let (lane, lead) = (Claude::running(devbox, 1), Claude::running(laptop, 2));
    lane.human("go").set_status("busy");
    let _watcher = lead.watch();
    lead.run(&format!("ccmail watch {}@devbox", lane.id)).ok();
    std::fs::remove_file(laptop.path("key")).unwrap();
    devbox.kill_link("laptop");
    let refusals = || server.err().matches("by authenticating user").count();
    until("a refusal", || refusals() > 0);
    // Each beat is a round in which the watcher asks after the far session. Other needs bring a login after 10 s.
    laptop.outlast(&lead.id, std::time::Duration::from_secs(11));
    assert!(refusals() <= 2, "{}", server.err());
}

#[test]
#[ignore = "needs sshd and root"]
fn lowering_a_forced_level_ends_the_connection_that_had_more() {
    let pair @ Pair { laptop, devbox } = &unlinked();
    let _server = sshd(pair, "", r#"restrict,command="ccmail link serve --peer runner --allow read""#);
    laptop.run("ccmail link add devbox --as runner").ok();
    let lane = Claude::running(devbox, 1);
    lane.human("a secret");
    laptop.run("ccread a0000001@devbox").ok().says("a secret");
    devbox.write("authorized", devbox.read("authorized").replace("--allow read", "--allow reply"));
    devbox.run("ccmail link allow runner reply").says("authorized_keys");
    until("the lower level", || laptop.run("ccread a0000001@devbox").err.contains("has the level reply"));
}

#[test]
fn a_missing_ssh_is_named() {
    Site::new().cmd("ccmail link add devbox").env("PATH", bin_dir()).run().exits(1).says("install ssh");
}
