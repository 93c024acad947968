//! What our threads report, to the host and to each other.

use super::Stats;
use parking_lot::{Mutex, MutexGuard};
use sprofile_format::NoteKind;

const MOST_DEGRADATIONS: usize = 16;

#[derive(Default)]
pub(crate) struct Health {
    stats: Mutex<Stats>,
    degraded: Mutex<Vec<(NoteKind, String)>>,
}

impl Health {
    pub fn stats(&self) -> MutexGuard<'_, Stats> {
        self.stats.lock()
    }

    /// Says once that something cannot be recorded.
    pub fn degrade(&self, kind: NoteKind, text: String) {
        let mut degraded = self.degraded.lock();
        if degraded.len() < MOST_DEGRADATIONS && degraded.iter().all(|(_, other)| *other != text) {
            degraded.push((kind, text));
        }
    }

    pub fn degraded_from(&self, first: usize) -> Vec<(NoteKind, String)> {
        self.degraded.lock().iter().skip(first).cloned().collect()
    }
}
