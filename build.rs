//! Links release binaries statically on glibc Linux, where that is possible.
//!
//! Loading shared libraries is a fifth of a send and a third of an idle watcher's memory. The usual switch,
//! `-C target-feature=+crt-static`, has to come from `.cargo/config.toml`, which `cargo install --git` does not read.
//! So this puts linker scripts that name the static archives ahead of the shared libraries that rustc asks for.
//! If a trial link fails, or `CCMAIL_DYNAMIC` is set, the binaries are linked as usual.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

const ARCHIVES: &str = "GROUP(-l:libc.a -l:libm.a -l:libgcc_eh.a -l:libgcc.a)";
/// Since glibc 2.34, libc holds all of these but libm and libgcc.
const LIBRARIES: [&str; 7] = ["c", "m", "gcc_s", "dl", "pthread", "rt", "util"];
const TRIAL: &str = "fn main() { std::thread::spawn(|| println!(\"{}\", 2f64.powf(0.5))).join().ok(); }";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=CCMAIL_DYNAMIC");
    let variable = |name| env::var(name).unwrap_or_default();
    let native = variable("TARGET") == variable("HOST") && variable("TARGET").ends_with("-linux-gnu");
    // Someone who sets their own flags or linker has their own plan.
    let plain =
        ["CCMAIL_DYNAMIC", "CARGO_ENCODED_RUSTFLAGS", "RUSTC_LINKER"].iter().all(|name| variable(name).is_empty());
    if native && plain && variable("PROFILE") == "release" {
        for argument in trial(&variable("RUSTC"), Path::new(&variable("OUT_DIR"))).into_iter().flatten() {
            println!("cargo::rustc-link-arg-bins={argument}");
        }
    }
}

/// The linker arguments, if a program that is linked with them runs.
fn trial(rustc: &str, folder: &Path) -> Option<[String; 2]> {
    LIBRARIES.iter().try_for_each(|name| fs::write(folder.join(format!("lib{name}.so")), ARCHIVES)).ok()?;
    fs::write(folder.join("trial.rs"), TRIAL).ok()?;
    let arguments = [format!("-L{}", folder.to_str()?), "-static-pie".to_owned()];
    let succeeds =
        |command: &mut Command| command.current_dir(folder).output().is_ok_and(|output| output.status.success());
    let linked = succeeds(
        Command::new(rustc).arg("trial.rs").args(arguments.iter().map(|argument| format!("-Clink-arg={argument}"))),
    );
    (linked && succeeds(&mut Command::new(folder.join("trial")))).then_some(arguments)
}
