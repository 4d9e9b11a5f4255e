//! The answers of macOS and of other file systems, forced on Linux from outside the binaries.

mod files;
mod output;
mod processes;
mod self_test;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::util::*;

/// `foreign.c`, built as a library to preload.
static FOREIGN: LazyLock<PathBuf> = LazyLock::new(|| {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/macos/foreign.c");
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("foreign.so");
    // Another run of the tests may have the last one loaded.
    let fresh = library.with_extension(std::process::id().to_string());
    Home::new().cmd("cc -shared -fPIC -Wall -Wextra -o").arg(&fresh).arg(source).arg("-ldl").run().ok();
    std::fs::rename(fresh, &library).unwrap();
    library
});

/// `command`, on a system that gives the `answers` that `foreign.c` lists.
fn foreign(answers: &str, mut command: Command) -> Command {
    command.env("LD_PRELOAD", &*FOREIGN).env("CCMAIL_FOREIGN", answers);
    command
}

/// Whether this machine lets a test trace a process. CI has to.
fn has_strace(home: &Home) -> bool {
    let works = home.sh("strace -o /dev/null true").code == 0;
    assert!(works || std::env::var_os("CI").is_none(), "CI needs strace");
    if !works {
        eprintln!("skipped: strace is not available");
    }
    works
}

/// The command `line`, with a fault injected as strace spells it. With `-D`, the child is that command itself.
fn injected(home: &Home, fault: &str, line: &str) -> Command {
    let calls = fault.split(':').next().unwrap();
    home.cmd(&format!("strace -D -qq -o /dev/null -e trace={calls} -e inject={fault} {line}"))
}
