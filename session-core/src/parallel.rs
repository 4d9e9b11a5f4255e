//! Runs work on several threads, such as reading a list of files.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Each thread may hold one very long line, so more threads would cost memory for little speed.
const MAX_THREADS: usize = 4;

/// Runs `first` and `second` in parallel, or one after the other if no thread can be started. Returns both results.
pub fn join<A, B: Send>(first: impl FnOnce() -> A, second: impl Fn() -> B + Sync) -> (A, B) {
    std::thread::scope(|scope| {
        let helper = std::thread::Builder::new().spawn_scoped(scope, &second);
        let own = first();
        let joined = helper.map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        (own, joined.unwrap_or_else(|_| second()))
    })
}

/// Applies `work` to each of `items` in parallel, and returns the results in the items' order.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    if items.len() < 4 {
        return items.iter().map(work).collect();
    }
    let next = AtomicUsize::new(0);
    let run = || {
        let claim = || Some(next.fetch_add(1, Ordering::Relaxed)).and_then(|at| Some((at, work(items.get(at)?))));
        std::iter::from_fn(claim).collect::<Vec<_>>()
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let mut results = std::thread::scope(|scope| {
        let helpers: Vec<_> =
            (1..threads).filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, run).ok()).collect();
        let mut results = run();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_unstable_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, result)| result).collect()
}
