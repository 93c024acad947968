//! Sums the heap's changes between ticks, without losing a peak that lies between them.

use crate::model::heap::Change;
use std::collections::BTreeMap;
use std::mem::take;

/// By origin.
pub(super) type Rows = BTreeMap<u64, Change>;

/// A peak gets rows of its own if it is this far, and an eighth, above the ticks on either side.
const NOTABLE: i64 = 4 << 20;

#[derive(Default)]
pub(super) struct Changes {
    until_peak: Rows,
    since_peak: Rows,
    /// The live bytes now, and when rows were last taken.
    live: i64,
    pub logged: i64,
    /// The most since then, and when.
    peak: (i64, u64),
    /// The most since someone last reset this.
    pub highest: i64,
}

fn pour(from: &mut Rows, into: &mut Rows) {
    take(from).into_iter().for_each(|(origin, change)| *into.entry(origin).or_default() += change);
}

impl Changes {
    pub fn add(&mut self, time: u64, origin: u64, change: Change) {
        *self.since_peak.entry(origin).or_default() += change;
        self.live = self.live.saturating_add(change.live);
        self.highest = self.highest.max(self.live);
        if self.live > self.peak.0 {
            self.peak = (self.live, time);
            pour(&mut self.since_peak, &mut self.until_peak);
        }
    }

    pub fn len(&self) -> usize {
        self.until_peak.len() + self.since_peak.len()
    }

    /// The time of a notable peak and the rows up to it; and the remaining rows.
    pub fn take(&mut self) -> (Option<(u64, Rows)>, Rows) {
        let (bytes, time) = std::mem::replace(&mut self.peak, (self.live, 0));
        let sides = self.live.max(std::mem::replace(&mut self.logged, self.live));
        let peak =
            (bytes - sides >= NOTABLE.max(bytes / 8)).then(|| (time, take(&mut self.until_peak)));
        pour(&mut self.until_peak, &mut self.since_peak);
        (peak, take(&mut self.since_peak))
    }
}

/// Keeps about `most` of the rows that leave the live heap as it was. Small ones are kept in
/// proportion to their bytes and made to stand for the rest, so every estimate stays unbiased.
pub(super) fn thin(rows: &mut Rows, most: usize, rng: &mut fastrand::Rng) {
    let passing = || rows.values().filter(|change| !change.is_lasting());
    if passing().count() <= most {
        return;
    }
    let total = passing().fold(0u64, |sum, change| sum.saturating_add(change.allocated));
    let step = (total / most as u64).max(1).next_multiple_of(1024);
    let mut carried = rng.u64(..step);
    rows.retain(|_, change| {
        if change.is_lasting() || change.allocated >= step {
            return true;
        }
        carried += std::mem::replace(&mut change.allocated, step);
        change.samples = 1;
        carried.checked_sub(step).map(|rest| carried = rest).is_some()
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peak_between_ticks_keeps_its_time_and_its_holders() {
        let live = |mib: i64| Change { live: mib << 20, ..Change::default() };
        let mut changes = Changes::default();
        for (time, origin, mib) in [(1, 1, 10), (2, 2, 90), (3, 2, -90), (4, 3, 5)] {
            changes.add(time, origin, live(mib));
        }
        let peak = Rows::from([(1, live(10)), (2, live(90))]);
        assert_eq!(changes.take(), (Some((2, peak)), Rows::from([(2, live(-90)), (3, live(5))])));
        changes.add(5, 1, live(1));
        changes.add(6, 1, live(-1));
        assert_eq!(changes.take(), (None, Rows::from([(1, live(0))])));
    }

    #[test]
    fn thinning_is_unbiased_and_spares_the_live_heap() {
        let row = |n: u64| {
            (n, Change { allocated: (n % 5 + 1) << 20, live: (n == 0).into(), ..Change::default() })
        };
        let (mut rng, mut sums) = (fastrand::Rng::with_seed(1), [0; 5]);
        for _ in 0..400 {
            let mut rows = Rows::from_iter((0..200).map(row));
            thin(&mut rows, 16, &mut rng);
            assert!(rows.len() <= 18 && rows[&0] == row(0).1);
            rows.iter().for_each(|(n, change)| sums[*n as usize % 5] += change.allocated);
        }
        for (sum, mib) in sums.into_iter().zip(1..) {
            let ratio = sum as f64 / ((400u64 * 40 * mib) << 20) as f64;
            assert!((ratio - 1.0).abs() < 0.12, "{mib} MiB: {ratio}");
        }
    }
}
