//! Keeps time from being counted twice when an epoch is cut off.
//!
//! Each chunk says how much time no sample has taken yet, and a reader counts that if the epoch
//! ends there. When the recording goes on in another epoch, later samples take the same time. So it
//! is taken off them.

use crate::model::batch::Times;

/// Time that a cut-off epoch has counted, and that is yet to be taken off.
#[derive(Clone, Copy, Default)]
pub(super) struct Overlap(Times);

impl Overlap {
    pub fn add(&mut self, pending: Times) {
        self.0 += pending;
    }

    /// What remains of `times` once its part is taken off. `left` is the sum of these and of the
    /// times that will follow in this chunk, which all give in proportion.
    pub fn take_from(&mut self, times: Times, left: &mut Times) -> Times {
        let part = |overlap: u64, time: u64, left: u64| {
            let share = u128::from(overlap) * u128::from(time) / u128::from(left.max(1));
            share.min(time.into()) as u64
        };
        let taken = Times {
            cpu: part(self.0.cpu, times.cpu, left.cpu),
            ready: part(self.0.ready, times.ready, left.ready),
            wait: part(self.0.wait, times.wait, left.wait),
        };
        (self.0, *left) = (self.0 - taken, *left - times);
        times - taken
    }

    /// The part of `pending` that no epoch has counted.
    pub fn uncounted(&self, pending: Times) -> Times {
        pending - self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_give_in_proportion_until_all_is_taken_off() {
        let times = |cpu, wait| Times { cpu, ready: 0, wait };
        let (mut overlap, mut left) = (Overlap::default(), times(400, 30));
        overlap.add(times(100, 50));
        assert_eq!(overlap.take_from(times(100, 30), &mut left), times(75, 0));
        assert_eq!(overlap.take_from(times(300, 0), &mut left), times(225, 0));
        assert_eq!(overlap.uncounted(times(9, 70)), times(9, 50));
    }
}
