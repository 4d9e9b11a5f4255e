//! Running `git` in the current directory.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::failure::{Failure, Result};

pub fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new("git");
    // Its messages are read, and a partial clone must not go to the network for a commit that it lacks.
    command.args(arguments).env("LC_ALL", "C").env("GIT_NO_LAZY_FETCH", "1");
    command
}

/// What `command` prints, given `input`, which it has to read before it prints much.
pub fn feed(command: &mut Command, input: &[u8]) -> Result<String> {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.map_err(|error| Failure::no(format!("cannot run git: {error}")))?;
    // If git has given up already, its own message says why.
    let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input));
    let output = child.wait_with_output().map_err(Failure::no)?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(Failure::no(format!("git: {}", text(&output.stderr))))
    }
}

pub fn run(arguments: &[&str]) -> Result<String> {
    feed(&mut command(arguments), b"")
}

/// Whether the current directory is in a repository. git's refusal to work in one is an error.
pub fn is_in_repository() -> Result<bool> {
    match run(&["rev-parse", "--git-dir"]) {
        Err(failure) if failure.message.contains("not a git repository") => Ok(false),
        other => other.map(|_| true),
    }
}

/// The full id of the commit that `revision` names, if this repository has it.
pub fn resolve(revision: &str) -> Option<String> {
    let verify = |name: &str| run(&["rev-parse", "--verify", "--quiet", "--end-of-options", name]).ok();
    // A suffix would become part of a revision such as `:/text`.
    verify(&format!("{}^{{commit}}", verify(revision)?)).filter(|id| !id.starts_with('^'))
}

/// One line in `format` for each commit that `arguments` select. Unlike `git log`, this heeds no setting of the user's.
pub fn list(format: &str, arguments: &[&str]) -> Result<Vec<String>> {
    let lines =
        run(&[&["rev-list", "--encoding=UTF-8", &format!("--format=%x00{format}")], arguments, &["--"]].concat())?;
    Ok(lines.lines().filter_map(|line| line.strip_prefix('\0')).map(str::to_owned).collect())
}
