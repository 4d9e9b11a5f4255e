//! Running `git` in the current directory.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::failure::{Failure, Result};

pub fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new("git");
    // `LC_ALL=C` because git's error messages are parsed. No lazy fetch, so that a partial clone does not go to the
    // network for a missing commit.
    command.args(arguments).env("LC_ALL", "C").env("GIT_NO_LAZY_FETCH", "1");
    command
}

/// Runs `command` with `input` on standard input, and returns the output. All input is written first, so the command
/// must read its input before it prints much.
pub fn feed(command: &mut Command, input: &[u8]) -> Result<String> {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.map_err(|error| Failure::no(format!("cannot run git: {error}")))?;
    // Ignore a write error. If git has exited already, git's own message says why.
    if let Some(mut stdin) = child.stdin.take() {
        let _ = stdin.write_all(input);
    }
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

/// Whether the current directory is in a repository. Returns an error if git refuses to work in the repository.
pub fn is_in_repository() -> Result<bool> {
    match run(&["rev-parse", "--git-dir"]) {
        Err(failure) if failure.message.contains("not a git repository") => Ok(false),
        other => other.map(|_| true),
    }
}

/// The full id of the commit that `revision` names, if this repository has it.
pub fn resolve(revision: &str) -> Option<String> {
    let verify = |name: &str| run(&["rev-parse", "--verify", "--quiet", "--end-of-options", name]).ok();
    // Resolve in two steps, because `^{commit}` would become part of the search text in a revision such as `:/text`.
    verify(&format!("{}^{{commit}}", verify(revision)?)).filter(|id| !id.starts_with('^'))
}

/// One line in `format` for each commit that `arguments` select. This uses `git rev-list`, because the user's settings
/// can change the output of `git log`.
pub fn list(format: &str, arguments: &[&str]) -> Result<Vec<String>> {
    let lines =
        run(&[&["rev-list", "--encoding=UTF-8", &format!("--format=%x00{format}")], arguments, &["--"]].concat())?;
    Ok(lines.lines().filter_map(|line| line.strip_prefix('\0')).map(str::to_owned).collect())
}
