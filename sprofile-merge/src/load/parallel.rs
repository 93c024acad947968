//! Shares a list of work among threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{panic, thread};

/// Each of `states` takes the next item until none is left. A lone state stays on this thread, and
/// so sees the items in order.
pub(crate) fn each<T: Sync, S: Send>(
    items: &[T],
    states: &mut [S],
    work: impl Fn(&mut S, usize, &T) + Sync,
) {
    let next = AtomicUsize::new(0);
    let drain = |state: &mut S| {
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else { break };
            work(state, index, item);
        }
    };
    let Some((own, others)) = states.split_first_mut() else { return };
    thread::scope(|scope| {
        // Where a thread cannot be had, the others do its share.
        let spawn = |state| thread::Builder::new().spawn_scoped(scope, || drain(state)).ok();
        let workers: Vec<_> = others.iter_mut().take(items.len()).filter_map(spawn).collect();
        drain(own);
        for worker in workers {
            worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
        }
    });
}

/// Applies `work` to each item, and keeps their order.
pub(crate) fn map<T: Sync, R: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let mut results: Vec<Vec<(usize, R)>> = (0..threads.max(1)).map(|_| Vec::new()).collect();
    each(items, &mut results, |results, index, item| results.push((index, work(item))));
    let mut results: Vec<_> = results.into_iter().flatten().collect();
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}
