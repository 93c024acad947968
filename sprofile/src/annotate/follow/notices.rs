//! Reports from the host's threads to the sampler, which neither side waits for.
//!
//! Even the channel's calls that never sleep can spin, on a slot that a preempted thread is halfway
//! through. So the sampler reads only while no post is under way, and posts stop short of a full queue.

use crate::annotate::own_allocations::unsampled;
use crate::model::work::Notice;
use crate::os::Leaked;
use crossbeam_channel::{Receiver, Sender};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// As many as there can be marks.
const MOST: usize = (1 << 15) + 1024;

type Queue = (Sender<Box<Notice>>, Receiver<Box<Notice>>);

/// Made for the first notice, since most programs have none.
static QUEUE: Leaked<Queue> = Leaked::none();
static POSTING: AtomicU64 = AtomicU64::new(0);
static LOST: AtomicU64 = AtomicU64::new(0);

pub(crate) fn post(notice: Notice) {
    unsampled(|| {
        if QUEUE.get().is_none() {
            QUEUE.replace(None, Box::leak(Box::new(crossbeam_channel::bounded(MOST + 1024))));
        }
        let (notice, queue) =
            (Box::new(notice), QUEUE.get().filter(|(sender, _)| sender.len() < MOST));
        POSTING.fetch_add(1, SeqCst);
        let is_sent = queue.is_some_and(|(sender, _)| sender.try_send(notice).is_ok());
        POSTING.fetch_sub(1, SeqCst);
        LOST.fetch_add((!is_sent).into(), Relaxed);
    });
}

/// Those that are waiting, oldest first.
pub(crate) fn take() -> impl Iterator<Item = Notice> {
    let whole =
        |queue: &Receiver<_>| Some(queue.len()).filter(|_| POSTING.load(SeqCst) == 0).unwrap_or(0);
    let waiting =
        QUEUE.get().into_iter().flat_map(move |(_, queue)| queue.try_iter().take(whole(queue)));
    waiting.map(|notice| *notice)
}

/// How many found no room since the last call.
pub(crate) fn take_lost() -> u64 {
    LOST.swap(0, Relaxed)
}

/// A thread that the child does not have may have been halfway through a post.
pub(crate) fn forget_after_fork() {
    QUEUE.set(None);
    POSTING.store(0, SeqCst);
}
