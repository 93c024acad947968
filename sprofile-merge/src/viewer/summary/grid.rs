//! Equal steps of time.

use crate::Span;

const MS: u64 = 1_000_000;
/// Steps that fall on round times, in milliseconds.
const STEPS_MS: [u64; 25] = [
    1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 15_000, 30_000, 60_000, 120_000,
    300_000, 600_000, 900_000, 1_800_000, 3_600_000, 10_800_000, 21_600_000, 86_400_000,
];

/// Divides a span into buckets whose edges are multiples of the step.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grid {
    pub start_ns: u64,
    pub step_ns: u64,
    pub buckets: u32,
}

impl Grid {
    /// The finest grid that has about `most` buckets or fewer.
    pub fn new(span: Span, most: u64) -> Self {
        let least_ms = span.duration_ns().div_ceil(most * MS);
        let step_ms = STEPS_MS.into_iter().find(|&step| step >= least_ms);
        let step_ns = step_ms.unwrap_or(least_ms.next_multiple_of(86_400_000)) * MS;
        let start_ns = span.from_ns - span.from_ns % step_ns;
        let buckets = (span.to_ns - start_ns).div_ceil(step_ns).max(1) as u32;
        Self { start_ns, step_ns, buckets }
    }

    /// The grid whose bucket `n` holds those of this one that give `n` when shifted.
    pub fn coarser(self, shift: u32) -> Self {
        let buckets = self.buckets.div_ceil(1 << shift);
        Self { step_ns: self.step_ns.saturating_mul(1 << shift), buckets, ..self }
    }

    /// A time outside the grid goes to the nearest bucket, so that nothing is dropped.
    #[inline]
    pub fn bucket(self, time_ns: u64) -> u32 {
        let bucket = time_ns.saturating_sub(self.start_ns) / self.step_ns;
        bucket.min(u64::from(self.buckets) - 1) as u32
    }

    /// Shares amounts among the buckets that `span` crosses, rounding as a filter's cut does.
    pub fn spread<const N: usize>(
        self,
        span: Span,
        amounts: [u64; N],
        mut add: impl FnMut(u32, [u64; N]),
    ) {
        let last = self.bucket(span.to_ns.saturating_sub(1).max(span.from_ns));
        let mut given = [0; N];
        for bucket in self.bucket(span.from_ns)..last {
            let passed = self.start_ns + u64::from(bucket + 1) * self.step_ns - span.from_ns;
            let length = u128::from(span.duration_ns());
            let due = amounts.map(|all| (u128::from(all) * u128::from(passed) / length) as u64);
            add(bucket, std::array::from_fn(|at| due[at] - given[at]));
            given = due;
        }
        add(last, std::array::from_fn(|at| amounts[at] - given[at]));
    }
}
