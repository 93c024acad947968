//! Counts every request that ends, by name and length, and keeps the slowest.
//!
//! - Any thread adds, and the sampler takes. A count and its errors share a word, so each request is
//!   taken exactly once. Nobody waits.
//! - Threads are spread over shards, so that they seldom write to one cache line.
//! - Memory is allocated when first needed, and never freed. Names beyond [`MOST_NAMES`] share one.

use super::{local, notices};
use crate::annotate::own_allocations::unsampled;
use crate::model::request::{FIXED, NAME_BYTES, RequestHandle};
use crate::model::work::{Counted, Ended, Notice};
use crate::os::Leaked;
use sprofile_format::{Band, RequestCount};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

const MOST_NAMES: usize = 512;
const SLOTS: usize = 2 * MOST_NAMES;
const SHARDS: usize = 8;
const PAGE: usize = 32;

/// For each band, its errors above its count.
#[derive(Default)]
#[repr(align(64))]
struct Page([AtomicU64; PAGE]);

struct Shard {
    pages: [Leaked<Page>; Band::COUNT / PAGE],
    /// The duration of `slowest`, or 0.
    longest: AtomicU64,
    /// With the time of its end. It is only ever tried.
    slowest: Mutex<Option<(RequestHandle, u64)>>,
}

struct Name {
    /// Padded with zeros.
    words: [[u8; 8]; NAME_BYTES / 8],
    len: usize,
    shards: [Leaked<Shard>; SHARDS],
}

struct Table {
    names: [Leaked<Name>; SLOTS],
    used: AtomicUsize,
    other: [Leaked<Shard>; SHARDS],
}

static TABLE: Leaked<Table> = Leaked::none();
static IS_ON: AtomicBool = AtomicBool::new(false);

#[inline(always)]
fn get_or_make<T>(cell: &Leaked<T>, make: impl FnOnce() -> T) -> &'static T {
    #[cold]
    #[inline(never)]
    fn first<T>(cell: &Leaked<T>, make: impl FnOnce() -> T) -> &'static T {
        let new = unsampled(|| &*Box::leak(Box::new(make())));
        cell.replace(None, new);
        cell.get().unwrap_or(new)
    }
    cell.get().unwrap_or_else(|| first(cell, make))
}

fn empty<T, const N: usize>() -> [Leaked<T>; N] {
    [const { Leaked::none() }; N]
}

impl Table {
    fn new() -> Self {
        Self { names: empty(), used: AtomicUsize::new(0), other: empty() }
    }

    #[inline(always)]
    fn shards(&self, request: &RequestHandle) -> &[Leaked<Shard>; SHARDS] {
        let (words, len) = (&request.words[FIXED..], request.name().len());
        let mix = |hash: u64, word: &[u8; 8]| hash.rotate_left(7) ^ u64::from_le_bytes(*word);
        let hash = words.iter().fold(0, mix);
        let first = ((hash ^ hash >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 54) as usize;
        for step in 0..SLOTS {
            let cell = &self.names[(first + step) % SLOTS];
            match cell.get().or_else(|| self.add_name(cell, request)) {
                Some(name) if name.len == len && name.words == words => return &name.shards,
                Some(_) => {}
                None => break,
            }
        }
        &self.other
    }

    /// What is then in the cell, which another thread may have filled first.
    #[cold]
    fn add_name(&self, cell: &Leaked<Name>, request: &RequestHandle) -> Option<&'static Name> {
        if self.used.load(Relaxed) < MOST_NAMES {
            let words = std::array::from_fn(|at| request.words[FIXED + at]);
            let name = Name { words, len: request.name().len(), shards: empty() };
            let is_ours = cell.replace(None, unsampled(|| Box::leak(Box::new(name))));
            self.used.fetch_add(is_ours.into(), Relaxed);
        }
        cell.get()
    }

    #[inline(always)]
    fn add(&self, request: &RequestHandle, time: u64, failed: bool) {
        let shard = get_or_make(&self.shards(request)[local::tid() as usize % SHARDS], || Shard {
            pages: empty(),
            longest: AtomicU64::new(0),
            slowest: Mutex::new(None),
        });
        let duration = time.saturating_sub(request.start());
        let band = Band::of(duration).index();
        let page = get_or_make(&shard.pages[band / PAGE], Page::default);
        page.0[band % PAGE].fetch_add(u64::from(failed) << 32 | 1, Relaxed);
        if duration > shard.longest.load(Relaxed) {
            shard.keep(request, time, duration);
        }
    }

    fn take(&'static self) -> Vec<Counted> {
        let names = self.names.iter().filter_map(Leaked::get);
        let names = names.map(|name| (&name.words.as_flattened()[..name.len], &name.shards));
        let take = |(name, shards): (_, &[Leaked<Shard>; SHARDS])| {
            let mut counted = Counted { name, ..Counted::default() };
            shards.iter().filter_map(Leaked::get).for_each(|shard| shard.take(&mut counted));
            (!counted.bands.is_empty() || counted.slowest.is_some()).then_some(counted)
        };
        names.chain([(RequestCount::OTHER.as_bytes(), &self.other)]).filter_map(take).collect()
    }
}

impl Shard {
    #[cold]
    fn keep(&self, request: &RequestHandle, time: u64, duration: u64) {
        let Ok(mut slowest) = self.slowest.try_lock() else {
            // As if a thread had been sampled in it, so that it is written.
            let ended = Ended { request: *request, time, at_tick: false, on_thread: true };
            return notices::post(Notice::RequestEnded(ended));
        };
        if duration > self.longest.load(Relaxed) {
            self.longest.store(duration, Relaxed);
            *slowest = Some((*request, time));
        }
    }

    fn take(&self, into: &mut Counted) {
        if let Ok(mut slowest) = self.slowest.try_lock() {
            self.longest.store(0, Relaxed);
            let both = [into.slowest, slowest.take()].into_iter().flatten();
            into.slowest = both.max_by_key(|(request, time)| time.saturating_sub(request.start()));
        }
        for (number, page) in self.pages.iter().enumerate() {
            let cells = page.get().into_iter().flat_map(|page| page.0.iter().enumerate());
            for (at, cell) in cells.filter(|(_, cell)| cell.load(Relaxed) != 0) {
                let both = cell.swap(0, Relaxed);
                let sums = into.bands.entry(Band::from_index(number * PAGE + at)).or_default();
                *sums = (sums.0 + (both & u64::from(u32::MAX)), sums.1 + (both >> 32));
            }
        }
    }
}

#[inline]
pub(super) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

pub(crate) fn set_on(is_on: bool) {
    IS_ON.store(is_on, Relaxed);
}

#[inline]
pub(super) fn add(request: &RequestHandle, time: u64, failed: bool) {
    get_or_make(&TABLE, Table::new).add(request, time, failed);
}

/// All since the last call.
pub(crate) fn take() -> Vec<Counted> {
    TABLE.get().map(Table::take).unwrap_or_default()
}

/// What has been counted so far is the parent's to report.
pub(crate) fn forget_after_fork() {
    set_on(false);
    TABLE.set(None);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Request;

    fn sums(counted: &[Counted]) -> (u64, u64) {
        let bands = counted.iter().flat_map(|name| name.bands.values());
        bands.fold((0, 0), |sum, band| (sum.0 + band.0, sum.1 + band.1))
    }

    #[test]
    fn racing_threads_are_counted_exactly_once() {
        let (table, mut taken) = (&*Box::leak(Box::new(Table::new())), Vec::new());
        let work = move || {
            for n in 0..20_000 {
                let request = Request::new(n % 7);
                table.add(&request, request.start() + n, n % 10 == 0);
            }
        };
        let threads = [(); 4].map(|()| std::thread::spawn(work));
        while !threads.iter().all(|thread| thread.is_finished()) {
            taken.extend(table.take());
        }
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        taken.extend(table.take());
        assert_eq!(sums(&taken), (80_000, 8_000));
    }

    #[test]
    fn names_are_bounded_and_each_keeps_its_slowest() {
        let table = &*Box::leak(Box::new(Table::new()));
        for duration in [5, 9000, 70] {
            for request in (0..MOST_NAMES + 100).map(Request::new) {
                table.add(&request, request.start() + duration, false);
            }
        }
        let taken = table.take();
        let (named, other) = taken.split_at(MOST_NAMES);
        assert_eq!((sums(named).0, sums(other).0), (3 * MOST_NAMES as u64, 300));
        assert_eq!(other[0].name, b"[other]");
        let slowest = taken.iter().map(|name| name.slowest.unwrap());
        slowest.for_each(|(request, time)| assert_eq!(time - request.start(), 9000));
        assert!(table.take().is_empty());
    }
}
