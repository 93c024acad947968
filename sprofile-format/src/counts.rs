//! Counts of all requests, by name and length.

use crate::records::{to_ms, to_ns};
use crate::{StringId, Tables};

/// A range of durations whose middle is within 1.6% of them all. Each power of two has 32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Band(u16);

impl Band {
    /// How many there are.
    pub const COUNT: usize = 60 * 32;

    /// The one that holds a duration.
    #[inline]
    pub fn of(duration_ns: u64) -> Self {
        let shift = (duration_ns | 32).ilog2() - 5;
        Self(32 * shift as u16 + (duration_ns >> shift) as u16)
    }

    /// The one with this number, or else the last.
    pub fn from_index(index: usize) -> Self {
        Self(index.min(Self::COUNT - 1) as u16)
    }

    /// Its number, from 0 for the shortest.
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// The duration that stands for it.
    pub fn middle_ns(self) -> u64 {
        let shift = (self.0 / 32).saturating_sub(1);
        (u64::from(self.0 - 32 * shift) << shift) + (1 << shift) / 2
    }
}

/// Requests of one name and about one length that have ended, whether sampled or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RequestCount {
    /// When they were collected. As recorded, they ended since the chunk before.
    pub time_ns: u64,
    /// Their name, or [`OTHER`](Self::OTHER).
    pub name: StringId,
    /// How long each took.
    pub band: Band,
    /// How many there were.
    pub count: u64,
    /// How many of those failed.
    pub errors: u64,
}

impl RequestCount {
    /// Stands for the names that the recorder had no room for.
    pub const OTHER: &str = "[other]";
}

#[derive(Default)]
pub(crate) struct CountRow {
    pub time: i64,
    name: StringId,
    /// Stored less that of the row before.
    band: i64,
    count: u64,
    errors: u64,
}
columns!(CountRow: time, name, band, count, errors);

impl CountRow {
    pub fn from_counts(counts: &[RequestCount]) -> Vec<Self> {
        let mut previous = 0;
        let row = |&RequestCount { time_ns, name, band, count, errors }| {
            let step = i64::from(band.0) - std::mem::replace(&mut previous, band.0.into());
            Self { time: to_ms(time_ns), name, band: step, count, errors }
        };
        counts.iter().map(row).collect()
    }

    pub fn into_counts(rows: Vec<Self>, tables: &Tables) -> impl Iterator<Item = RequestCount> {
        let mut sum = 0i64;
        rows.into_iter().map(move |Self { time, name, band, count, errors }| {
            sum = sum.wrapping_add(band);
            let band = Band(sum.clamp(0, Band::COUNT as i64 - 1) as u16);
            RequestCount {
                time_ns: to_ns(time),
                name: tables.known_string(name),
                band,
                count,
                errors,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_band_s_middle_is_near_all_that_it_holds() {
        let mut random = fastrand::Rng::with_seed(1);
        let any = (0..100_000).map(|_| random.u64(..) >> random.u32(..64));
        for ns in (0..200).chain([u64::MAX]).chain(any) {
            let band = Band::of(ns);
            assert!(band.middle_ns().abs_diff(ns) <= ns / 64, "{ns}");
            assert_eq!([Band::of(band.middle_ns()), Band::from_index(band.index())], [band; 2]);
        }
    }
}
