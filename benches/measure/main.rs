//! The benchmarks. Run them with `benches/run`, which installs what they compare against.
//!
//! Only ratios within one run carry over to another machine, so the things that are compared take turns.
#![allow(clippy::unwrap_used)]

mod bench;
mod checkpoints;
mod crowd;
mod formats;
mod growth;
mod lanes;
mod links;
mod mail;
mod read;

fn main() -> std::process::ExitCode {
    // The first three come before any that deletes many files, which slows the file system for minutes.
    let all: &[(&str, fn())] = &[
        ("mail", mail::speed),
        ("hook", mail::hook),
        ("links", links::run),
        ("read", read::run),
        ("history", mail::history),
        ("idle", crowd::idle),
        ("thousand", crowd::thousand),
        ("lanes", lanes::run),
        ("coordinate", crowd::coordinate),
        ("many", read::many),
        ("growth", growth::run),
        ("growth-reading", formats::run),
        ("checkpoints", checkpoints::run),
        ("soak", crowd::soak),
        ("fleet", links::fleet),
    ];
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, run) in all.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name)) {
        println!("\n{name}");
        run();
    }
    bench::verdict()
}
