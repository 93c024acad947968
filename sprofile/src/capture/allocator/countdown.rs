//! Chooses the allocations to sample, and their weights.
//!
//! Each thread counts bytes down from an exponential draw with mean `m`. That has no memory, so a
//! block of `size` bytes is sampled with probability `p = 1 - exp(-size / m)` whatever came before
//! it, and the weight `size / p` is unbiased for any mix of sizes and any change of `m`.

use super::records;
use crate::annotate::own_allocations;
use crate::os::{self, time};
use std::cell::Cell;

/// A longer draw is cut here and drawn again, so that a thread soon learns of a new mean.
const LONGEST: i64 = 4 << 20;

#[derive(Clone, Copy)]
struct State {
    /// The mean of the draw in force; 0 before the first.
    mean: u64,
    /// Whether that draw was left whole.
    ends_in_sample: bool,
    seed: u64,
}

thread_local! {
    static LEFT: Cell<i64> = const { Cell::new(0) };
    static STATE: Cell<State> = const { Cell::new(State { mean: 0, ends_in_sample: false, seed: 0 }) };
}

/// Counts an allocation. If this is true, [`settle`] must be called next.
#[inline(always)]
pub(super) fn expires(size: usize) -> bool {
    let left = LEFT.get().wrapping_sub(size as i64);
    LEFT.set(left);
    left < 0
}

/// The bytes that the allocation just counted stands for; 0 if it is not sampled.
pub(super) fn settle(size: usize) -> u64 {
    let (left, mut weight) = (LEFT.get(), 0);
    if left < 0 {
        os::keeping_errno(|| weight = draw_again(size as f64, left.saturating_neg()));
    }
    if own_allocations::are_unsampled() { 0 } else { weight }
}

/// `beyond` is how many of the block's bytes lie past the end of the countdown.
fn draw_again(size: f64, beyond: i64) -> u64 {
    let (mut state, next_mean) = (STATE.get(), records::mean());
    if state.mean == 0 {
        records::note_installed();
        state = State { mean: next_mean, seed: time::wall() ^ u64::from(os::tid()) << 40, ..state };
    }
    let mut rng = fastrand::Rng::with_seed(state.seed);
    let mut draw = |mean: u64| (-(1.0 - rng.f64()).ln() * mean as f64) as i64;
    let (is_sampled, left) = (state.ends_in_sample || draw(state.mean) < beyond, draw(next_mean));
    let mut weight = 0;
    if is_sampled {
        // Round weights take less room in the log. Rounding at random keeps them unbiased.
        let unit = if state.mean >= 64 << 10 { 1024 } else { 1 };
        let exact = size / -(-size / state.mean as f64).exp_m1();
        weight = ((exact / unit as f64 + rng.f64()) as u64).saturating_mul(unit);
    }
    STATE.set(State { mean: next_mean, ends_in_sample: left <= LONGEST, seed: rng.get_seed() });
    LEFT.set(left.min(LONGEST));
    weight
}

/// Makes this thread use the current mean at once.
pub(crate) fn restart() {
    STATE.set(State { mean: 0, ends_in_sample: false, seed: 0 });
    LEFT.set(0);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_is_estimated_without_bias() {
        // Sizes in a fixed cycle would defeat a fixed interval. The last outlasts a whole countdown.
        let sizes = [(64, 4000), (100_000, 3), (512 << 10, 1), (9 << 20, 1)];
        let mut estimates = [0; 4];
        STATE.set(State { mean: records::mean(), ends_in_sample: false, seed: 7 });
        const ROUNDS: usize = 4000;
        for _ in 0..ROUNDS {
            for (estimate, (size, count)) in estimates.iter_mut().zip(sizes) {
                for _ in 0..count {
                    *estimate += if expires(size) { settle(size) } else { 0 };
                }
            }
        }
        for (estimate, (size, count)) in estimates.into_iter().zip(sizes) {
            let truth = (ROUNDS * size * count) as f64;
            let deviation = (truth * records::mean() as f64).sqrt();
            assert!(
                (estimate as f64 - truth).abs() < 4.0 * deviation,
                "{size}: {estimate} {truth}"
            );
        }
    }
}
