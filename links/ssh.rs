//! Adapting a link's `ssh` command. The user's SSH configuration applies to a link too, but was written for interactive
//! shells.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use engine::waiting::has_exited;

/// The features that `scp` also turns off, so that a link binds no port, forwards no agent and runs no other command.
const PLAIN: [&str; 7] = [
    "ControlMaster=no",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "RequestTTY=no",
];
/// Programs that run their remaining arguments as a command. After any other program, as in `vagrant ssh`, the word
/// `ssh` does not mean OpenSSH's client.
const WRAPPERS: [&str; 6] = ["env", "nice", "nohup", "sshpass", "sudo", "timeout"];
const CHECK_TIMEOUT: Duration = Duration::from_secs(1);

/// How a link's `ssh` logs in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Login {
    /// On a connection of the link's own. The link then neither keeps the user's control master open, nor hangs behind
    /// a stale master.
    #[default]
    Own,
    /// Through a control master that the user has opened. A login that needs a password or a touch works only this way.
    Shared,
}

/// The index of OpenSSH's client in `command`, if `command` runs that client.
fn place_in(command: &[String]) -> Option<usize> {
    let is = |word: &String, name: &str| Path::new(word).file_name().is_some_and(|file| file == name);
    let place = command.iter().position(|word| is(word, "ssh"))?;
    (place == 0 || WRAPPERS.iter().any(|wrapper| is(&command[0], wrapper))).then_some(place)
}

/// `command` with the link's `ssh` options added. The options are added at each dial, so a saved link never needs to be
/// rewritten.
pub fn prepare(command: &[String], login: Login) -> Vec<String> {
    let Some(place) = place_in(command) else { return command.to_vec() };
    // `ssh` uses the first value of an option. So add no option that the link's own command already gives, because the
    // user chose that value for the link.
    let is_given = |option: &&str| {
        let name = option.split('=').next().unwrap_or_default().to_ascii_lowercase();
        command.iter().any(|word| word.trim_start_matches("-o").to_ascii_lowercase().starts_with(&name))
    };
    let options = PLAIN.into_iter().chain((login == Login::Own).then_some("ControlPath=none"));
    let added: Vec<String> = options.filter(|option| !is_given(option)).map(|option| format!("-o{option}")).collect();
    [&command[..=place], &added, &command[place + 1..]].concat()
}

/// Whether the user has a control master open that `command` could go through. The check contacts no server.
pub fn has_master(command: &[String], directory: &Path) -> bool {
    let Some(place) = place_in(command) else { return false };
    let mut check = Command::new(&command[0]);
    check.args(&command[1..=place]).args(["-O", "check"]).args(&command[place + 1..]).current_dir(directory);
    let Ok(mut child) = check.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn() else {
        return false;
    };
    has_exited(&mut child, CHECK_TIMEOUT);
    let _ = child.kill();
    child.wait().is_ok_and(|status| status.success())
}

/// Whether `stderr` says that the SSH server refused the login. Servers block an address whose logins keep failing.
pub fn was_refused(stderr: &str) -> bool {
    stderr.contains("Permission denied (") || stderr.contains("Too many authentication failures")
}
