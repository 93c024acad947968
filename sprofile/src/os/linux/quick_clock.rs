//! The monotonic clock at under half the cost, for timing every request.
//!
//! Where the kernel's own clock is the processor's counter, the sampler says at each tick what the two
//! read, and others go on from there by the counter alone. They ask the kernel whenever that reading
//! is old, is being written, or was not foretold by the one before it.

use super::{files, time};
use crate::model::time::{MS, SECOND};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

/// How long a reading is good for.
const LIFE: u64 = 2 * SECOND;
/// How far out the last one may have been by the next.
const MOST_ERROR: u64 = 1000;
/// The span over which the rate is measured.
const SHORTEST_BASE: u64 = 20 * MS;
const LONGEST_BASE: u64 = 10 * SECOND;

#[derive(Clone, Copy, Default)]
struct Reading {
    count: u64,
    time: u64,
    /// Nanoseconds a count, times 2³².
    rate: u64,
    /// In counts; 0 if it is not to be used.
    life: u64,
}

impl Reading {
    #[inline]
    fn time_at(self, count: u64) -> u64 {
        let since = u128::from(count.wrapping_sub(self.count)) * u128::from(self.rate);
        self.time.wrapping_add((since >> 32) as u64)
    }
}

/// A sequence lock, and the fields of a [`Reading`].
static SHARED: [AtomicU64; 5] = [const { AtomicU64::new(0) }; _];

#[inline]
fn counter() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it is read only where the kernel has every program's clock read it too.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

#[inline]
pub(crate) fn now() -> u64 {
    let [version, fields @ ..] = &SHARED;
    let before = version.load(Acquire);
    let [count, time, rate, life] = fields.each_ref().map(|field| field.load(Relaxed));
    fence(Acquire);
    if life != 0 && before & 1 == 0 && version.load(Relaxed) == before {
        let now = counter();
        if now.wrapping_sub(count) < life {
            return Reading { count, time, rate, life }.time_at(now);
        }
    }
    time::monotonic()
}

/// The sampler's side. There is one at a time.
#[derive(Default)]
pub(crate) struct Setter {
    last: Reading,
    base: Option<Reading>,
}

impl Setter {
    /// `None` unless the kernel vouches for the counter.
    pub fn new() -> Option<Self> {
        let source =
            files::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
        (cfg!(target_arch = "x86_64") && source.ok()? == b"tsc\n").then(Self::default)
    }

    pub fn set(&mut self) {
        let tries = [(); 3].map(|()| (time::monotonic(), counter(), time::monotonic()));
        let (before, count, after) =
            tries.into_iter().min_by_key(|it| it.2 - it.0).unwrap_or_default();
        let Reading { count, time, rate, life } = self.next(count, before.midpoint(after));
        let [version, fields @ ..] = &SHARED;
        let writing = version.load(Relaxed) | 1;
        version.store(writing, Relaxed);
        fence(Release);
        fields
            .iter()
            .zip([count, time, rate, life])
            .for_each(|(to, value)| to.store(value, Relaxed));
        version.store(writing + 1, Release);
    }

    fn next(&mut self, count: u64, time: u64) -> Reading {
        let mut new = Reading { count, time, rate: self.last.rate, life: 0 };
        let is_foretold = self.last.time_at(count).abs_diff(time) <= MOST_ERROR;
        let base = *self.base.get_or_insert(new);
        if time - base.time >= SHORTEST_BASE {
            let counts = u128::from(count.wrapping_sub(base.count).max(1));
            new.rate = ((u128::from(time - base.time) << 32) / counts) as u64;
            self.base =
                Some(if is_foretold && time - base.time < LONGEST_BASE { base } else { new });
        }
        if is_foretold {
            new.life = (LIFE << 32).checked_div(new.rate).unwrap_or(0);
        }
        self.last = new;
        new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_used_only_while_the_counter_keeps_step_with_the_clock() {
        let (mut setter, mut used) = (Setter::default(), String::new());
        for tick in 1..=8 {
            let (time, jump) = (tick * SECOND, if tick >= 5 { 1 << 20 } else { 0 });
            let reading = setter.next(3 * time + jump, time);
            used.push(if reading.life > 0 { '+' } else { '-' });
            let error = reading.time_at(3 * (time + SECOND) + jump).abs_diff(time + SECOND);
            assert!(reading.life == 0 || error < 10, "{tick}: {error}");
        }
        assert_eq!(used, "--++--++");
    }
}
