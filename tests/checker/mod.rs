//! A history checker, in the manner of Jepsen: it runs the real binaries concurrently, records what they printed and
//! reported, and holds that history against the mailbox's promises.
//!
//! It is a black box. It uses the commands' documented output, and none of ccmail's crates. A seed fixes the
//! operations but not their interleaving, so a failure that needs a race may take several runs of its seed.
//!
//! To add an operation, give it a variant and a row in [`generator`], and an arm in [`runner`] that records what it
//! observes. To add a promise, write a function over the [`history`] and list it in [`checks`].

pub mod checks;
mod client;
mod generator;
pub mod history;
mod machine;
mod network;
mod output;
mod recorder;
mod report;
mod runner;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Mutex;

pub use network::Carrier;
pub use report::Summary;

pub struct Options {
    /// The folder of `ccsend`, `ccarm` and `ccmail`. Faults are injected only if they have debug assertions.
    pub binaries: PathBuf,
    pub seeds: Range<u64>,
    /// For each seed.
    pub operations: usize,
    /// How many seeds run at once. A run spends much of its time waiting, so this can exceed the number of cores.
    pub jobs: usize,
    /// Kinds of operation to leave out, to narrow a failure down.
    pub without: Vec<String>,
    /// Whether the scratch HOME of a seed that fails is left behind.
    pub keep: bool,
    /// What links two machines, over which the parties are spread. With none, they share one.
    pub link: Option<Carrier>,
}

/// Runs and checks every seed.
pub fn run(options: &Options) -> Summary {
    let summary = Mutex::new(Summary::default());
    in_parallel(options.jobs, options.seeds.clone(), |seed| {
        let steps = generator::generate(seed, options.operations, options.link, &options.without);
        let count = if options.link.is_some() { history::HOSTS.len() } else { 1 };
        let mut machines: Vec<_> = (0..count).map(|_| machine::Machine::new(&options.binaries)).collect();
        let mut history = runner::run(&machines, options.link, &steps);
        // A sweep would delete the evidence that is to be kept.
        if !options.keep || checks::all(&history).is_empty() {
            machines.iter().for_each(|machine| runner::sweep(machine, &mut history));
        }
        let violations = checks::all(&history);
        let is_kept = options.keep && !violations.is_empty();
        let kept = machines.iter_mut().filter(|_| is_kept).map(machine::Machine::keep).collect();
        summary.lock().unwrap().add(seed, &steps, &history, &violations, kept);
    });
    summary.into_inner().unwrap()
}

/// Starts `work` on each item in order, with at most `threads` under way.
fn in_parallel<T>(threads: usize, items: impl Iterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    let items = Mutex::new(items);
    let next = || items.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| std::iter::from_fn(next).for_each(&work));
        }
    });
}
