//! The queue from the sampler to the writer.
//!
//! It uses only the channel's calls that never wait, since the others spin before they sleep.

use crate::model::batch::Batch;
use crate::os::Wakeup;
use crossbeam_channel::{Sender, TryRecvError, TrySendError};
use std::sync::Arc;

/// Batches that may wait for a slow disk.
const ROOM: usize = 8;

/// The sampler's end.
pub(crate) struct Queue {
    // Dropped first, so that the writer wakes to a closed channel.
    sender: Sender<Box<Batch>>,
    wakeup: NotifyOnDrop,
}

struct NotifyOnDrop(Arc<Wakeup>);

impl Drop for NotifyOnDrop {
    fn drop(&mut self) {
        self.0.notify();
    }
}

/// The writer's end. It waits for each batch.
pub(crate) struct Batches {
    receiver: crossbeam_channel::Receiver<Box<Batch>>,
    wakeup: Arc<Wakeup>,
}

pub(crate) fn queue() -> (Queue, Batches) {
    let ((sender, receiver), wakeup) = (crossbeam_channel::bounded(ROOM), Arc::<Wakeup>::default());
    (Queue { sender, wakeup: NotifyOnDrop(wakeup.clone()) }, Batches { receiver, wakeup })
}

impl Queue {
    pub fn try_send(&self, batch: Box<Batch>) -> Result<(), TrySendError<Box<Batch>>> {
        self.sender.try_send(batch).map(|()| self.wakeup.0.notify())
    }
}

impl Batches {
    pub fn is_empty(&self) -> bool {
        self.receiver.is_empty()
    }
}

impl Iterator for Batches {
    type Item = Box<Batch>;

    fn next(&mut self) -> Option<Box<Batch>> {
        loop {
            let count = self.wakeup.count();
            match self.receiver.try_recv() {
                Err(TryRecvError::Empty) => self.wakeup.wait(count, u64::MAX),
                result => return result.ok(),
            }
        }
    }
}

impl Drop for Batches {
    /// Whoever waits for a reply to one of these learns that none will come.
    fn drop(&mut self) {
        self.receiver.try_iter().for_each(drop);
    }
}
