//! Reports from the host's threads to the sampler, which neither side waits for.

use crate::annotate::own_allocations::unsampled;
use crate::model::work::Notice;
use crate::os::Leaked;
use crossbeam_channel::{Receiver, Sender};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// As many as there can be marks.
const ROOM: usize = (1 << 15) + 1024;

type Queue = (Sender<Box<Notice>>, Receiver<Box<Notice>>);

/// Made for the first notice, since most programs have none.
static QUEUE: Leaked<Queue> = Leaked::none();
static LOST: AtomicU64 = AtomicU64::new(0);

pub(crate) fn post(notice: Notice) {
    unsampled(|| {
        if QUEUE.get().is_none() {
            QUEUE.replace(None, Box::leak(Box::new(crossbeam_channel::bounded(ROOM))));
        }
        if QUEUE.get().is_none_or(|(sender, _)| sender.try_send(Box::new(notice)).is_err()) {
            LOST.fetch_add(1, Relaxed);
        }
    });
}

/// Those that are waiting, oldest first.
pub(crate) fn take() -> impl Iterator<Item = Notice> {
    let waiting = QUEUE.get().into_iter().flat_map(|(_, queue)| queue.try_iter().take(queue.len()));
    waiting.map(|notice| *notice)
}

/// How many found no room since the last call.
pub(crate) fn take_lost() -> u64 {
    LOST.swap(0, Relaxed)
}

/// A thread that the child does not have may have been halfway through a post.
pub(crate) fn forget_after_fork() {
    QUEUE.set(None);
}
