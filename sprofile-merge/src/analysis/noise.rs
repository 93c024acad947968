//! Whether two sampled figures differ by more than chance.

use crate::{Measure, Totals};

/// A figure, and the variance that sampling gives it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Estimate {
    pub value: f64,
    variance: f64,
}

impl Estimate {
    pub fn new(totals: &Totals, measure: Measure) -> Self {
        Self { value: totals.get(measure) as f64, variance: totals.variance(measure) }
    }

    pub fn as_noisy_as(self, other: Self) -> Self {
        Self { variance: other.variance, ..self }
    }

    pub fn per(self, divisor: f64) -> Self {
        if divisor <= 0.0 {
            return Self::default();
        }
        Self { value: self.value / divisor, variance: self.variance / divisor.powi(2) }
    }

    /// Its share of a whole that it is part of.
    pub fn of(self, whole: Self) -> Self {
        let p = self.per(whole.value).value;
        let rest = (whole.variance - self.variance).max(0.0);
        let variance = (1.0 - p).powi(2) * self.variance + p.powi(2) * rest;
        Self { variance, ..self }.per(whole.value)
    }
}

/// What a difference must exceed to count.
#[derive(Clone, Copy, Debug)]
pub(super) struct NoiseLimit {
    deviations: f64,
    /// The least relative change, since no two runs are quite alike even without sampling.
    threshold: f64,
}

impl NoiseLimit {
    /// A bar that chance clears in any of `comparisons` at most one time in twenty (Bonferroni).
    pub fn new(comparisons: usize, threshold: f64) -> Self {
        // The normal quantile, to within 0.003 (Abramowitz and Stegun, 26.2.22).
        let t = (-2.0 * (0.025 / comparisons.max(1) as f64).ln()).sqrt();
        let deviations = t - (2.30753 + 0.27061 * t) / (1.0 + 0.99229 * t + 0.04481 * t * t);
        Self { deviations, threshold }
    }

    /// The greatest difference that is still noise.
    pub fn margin(self, before: Estimate, after: Estimate) -> f64 {
        let sampling = self.deviations * (before.variance + after.variance).sqrt();
        sampling.max(self.threshold * before.value.min(after.value))
    }

    pub fn is_cleared(self, before: Estimate, after: Estimate) -> bool {
        (after.value - before.value).abs() > self.margin(before, after)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bar_rises_with_the_number_of_comparisons() {
        for (comparisons, quantile) in [(1, 1.960), (10, 2.807), (1000, 4.056)] {
            assert!((NoiseLimit::new(comparisons, 0.0).deviations - quantile).abs() < 0.005);
        }
    }
}
