//! The benchmarks. Run them with `benches/run`, which installs what they compare against.
//!
//! Only ratios within one run carry over to another machine, so the things that are compared take turns.
#![allow(clippy::unwrap_used)]

mod bench;
mod crowd;
mod mail;
mod read;

fn main() -> std::process::ExitCode {
    let all: [(&str, fn()); 5] = [
        ("mail", mail::speed),
        ("idle", crowd::idle),
        ("read", read::run),
        ("coordinate", crowd::coordinate),
        ("soak", crowd::soak),
    ];
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, run) in all.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name)) {
        println!("\n{name}");
        run();
    }
    bench::verdict()
}
