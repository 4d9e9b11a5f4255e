//! The history checker's long run. Start it with `benches/check-history`.
#![allow(clippy::unwrap_used)]

#[path = "../tests/checker/mod.rs"]
mod checker;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;

/// Runs the binaries concurrently under faults, and checks the mailbox's promises against all that they print.
#[derive(Parser)]
#[command(name = "check-history")]
struct Args {
    /// The folder of the binaries to check, instead of this build's. Faults need debug assertions in them
    #[arg(long, value_name = "FOLDER")]
    binaries: Option<PathBuf>,
    /// The first seed
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 100)]
    seeds: u64,
    /// How many operations each seed runs
    #[arg(long, default_value_t = 2000)]
    operations: usize,
    /// How many seeds run at once
    #[arg(long, default_value_t = 6)]
    jobs: usize,
    /// Kinds of operation, or faults, to leave out
    #[arg(long, value_name = "KIND,...", value_delimiter = ',')]
    without: Vec<String>,
    /// Leave the scratch HOME of a seed that fails
    #[arg(long)]
    keep: bool,
    /// Spread the parties over two machines, with this between them
    #[arg(long, value_name = "CARRIER")]
    link: Option<checker::Carrier>,
    /// Cargo passes this to every benchmark
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let Args { binaries, seed, seeds, operations, jobs, without, keep, link, bench: _ } = Args::parse();
    let binaries = binaries.unwrap_or_else(|| PathBuf::from(env!("CARGO_BIN_EXE_ccsend")).with_file_name(""));
    let started = Instant::now();
    let summary =
        checker::run(&checker::Options { binaries, seeds: seed..seed + seeds, operations, jobs, without, keep, link });
    println!("{summary}took {:.0?}", started.elapsed());
    if summary.is_clean() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
