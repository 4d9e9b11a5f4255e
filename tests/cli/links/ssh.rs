//! The default carrier, against a real `sshd` on loopback.

use std::net::TcpStream;

use super::{Pair, Site, exchange, free_port};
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
            UsePAM no\nStrictModes no\nPermitUserRC no\nSetEnv HOME={far} PATH={binaries}:/usr/bin:/bin\n"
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

#[test]
fn a_missing_ssh_is_named() {
    Site::new().cmd("ccmail link add devbox").env("PATH", bin_dir()).run().exits(1).says("install ssh");
}
