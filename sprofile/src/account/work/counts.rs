//! Passes on the counts of requests, with each name's slowest of the minute.

use crate::account::Outbox;
use crate::model::time::SECOND;
use crate::model::work::{Work, WorkSource};
use foldhash::HashMap;

const MINUTE: u64 = 60 * SECOND;

#[derive(Default)]
pub(super) struct Counts {
    since: u64,
    /// By name, the longest that has been written since then.
    longest: HashMap<&'static [u8], u64>,
}

impl Counts {
    pub fn report(&mut self, out: &mut Outbox, source: &dyn WorkSource) {
        if out.now >= self.since + MINUTE {
            self.since = out.now;
            self.longest.clear();
        }
        for counted in source.counts() {
            // Written at once rather than at the minute's end, so that a kill cannot lose it.
            if let Some((request, time)) = counted.slowest {
                let duration = time.saturating_sub(request.start());
                let longest = self.longest.entry(counted.name).or_default();
                if duration > *longest {
                    *longest = duration;
                    out.work(Work::End { request, duration, weight_milli: 0 });
                }
            }
            out.work(Work::Counts { time: out.now, counted });
        }
    }
}
