//! Running `ssh` beside the user's own use of it. Their configuration applies to a link too, and is meant for a shell.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use engine::waiting::has_exited;

/// What `scp` turns off too, so that a link takes no port, forwards no agent and runs no other command.
const PLAIN: [&str; 7] = [
    "ControlMaster=no",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "RequestTTY=no",
];
/// Programs that run the rest of their words. In any other, such as `vagrant ssh`, that word is not OpenSSH.
const WRAPPERS: [&str; 6] = ["env", "nice", "nohup", "sshpass", "sudo", "timeout"];
const CHECK_TIMEOUT: Duration = Duration::from_secs(1);

/// How a link gets its connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Login {
    /// By itself. It then neither keeps a master of the user's open, nor hangs behind a stale one.
    #[default]
    Own,
    /// Through a master that the user has opened, as a login that needs a password or a touch must.
    Shared,
}

/// The place of OpenSSH's client in `command`, if it runs that.
fn place_in(command: &[String]) -> Option<usize> {
    let is = |word: &String, name: &str| Path::new(word).file_name().is_some_and(|file| file == name);
    let place = command.iter().position(|word| is(word, "ssh"))?;
    (place == 0 || WRAPPERS.iter().any(|wrapper| is(&command[0], wrapper))).then_some(place)
}

/// `command` as it is to be run. This is applied at each dial, so that a saved link needs no change.
pub fn prepare(command: &[String], login: Login) -> Vec<String> {
    let Some(place) = place_in(command) else { return command.to_vec() };
    // For `ssh`, the first value counts. One that the link's own command gives is meant for the link.
    let is_given = |option: &&str| {
        let name = option.split('=').next().unwrap_or_default().to_ascii_lowercase();
        command.iter().any(|word| word.trim_start_matches("-o").to_ascii_lowercase().starts_with(&name))
    };
    let options = PLAIN.into_iter().chain((login == Login::Own).then_some("ControlPath=none"));
    let added: Vec<String> = options.filter(|option| !is_given(option)).map(|option| format!("-o{option}")).collect();
    [&command[..=place], &added, &command[place + 1..]].concat()
}

/// Whether the user has a master open that `command` could go through. This asks no server.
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

/// Whether `stderr` says that the server refused the login. Servers shut out an address that repeats that.
pub fn was_refused(stderr: &str) -> bool {
    stderr.contains("Permission denied (") || stderr.contains("Too many authentication failures")
}
