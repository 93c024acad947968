//! Sends sampled allocations and their frees to the sampler, through lanes of their own.
//!
//! When no lane has room, nothing waits: the table still follows the block, and the sampler is told
//! to compare its own list with the table. Only the block's stack is lost.

use super::table;
use crate::annotate::own_allocations;
use crate::annotate::stacks::{Lanes, Place};
use crate::capture::WAKE_SAMPLER;
use crate::model::Tid;
use crate::model::heap::{Block, GREATEST_MEAN, Record};
use crate::model::settings::ALLOCATION_INTERVAL;
use crate::model::text::escaped;
use crate::model::time::SECOND;
use crate::os::{self, Leaked, arch, time};
use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

/// The sampler is woken when this many words wait for it. Each time as many again pile up, samples
/// become half as frequent, so the lanes seldom fill even if it gets no core.
const BACKLOG: u64 = 16 << 10;
/// Past this many live blocks, each further `CROWD_STEP` also halves the rate, so that the table
/// follows a heap of any size.
const CROWD: u64 = 4096;
const CROWD_STEP: u64 = 512;
/// Marks the serial of a block whose record found no room.
const ORPHAN: u64 = 1;
const TRAILER: usize = 7;

static LANES: Leaked<Lanes> = Leaked::none();
static INSTALLED: AtomicBool = AtomicBool::new(false);
/// 1 until the sampler has said whether to record.
static STARTING: AtomicU32 = AtomicU32::new(0);
/// 0 while no new samples are wanted.
static MEAN: AtomicU64 = AtomicU64::new(0);
static SERIAL: AtomicU64 = AtomicU64::new(0);
static WAITING_WORDS: AtomicU64 = AtomicU64::new(0);
/// The live bytes at which to wake the sampler; `u64::MAX` once that has been done.
static ALARM: AtomicU64 = AtomicU64::new(0);
static LOST_RECORDS: AtomicU64 = AtomicU64::new(0);
static LOST_BYTES: AtomicU64 = AtomicU64::new(0);

/// The mean for a thread's next draw.
pub(super) fn mean() -> u64 {
    let mean @ 1.. = MEAN.load(Relaxed) else { return ALLOCATION_INTERVAL };
    let backlog = (WAITING_WORDS.load(Relaxed) / BACKLOG).saturating_sub(1);
    let crowding = table::len().saturating_sub(CROWD) / CROWD_STEP;
    mean.saturating_mul(1 << (backlog + crowding).min(40)).min(GREATEST_MEAN)
}

pub(super) fn note_installed() {
    if !is_installed() {
        INSTALLED.store(true, Relaxed);
    }
}

/// Whether an [`Allocator`](super::Allocator) is in use. Starting a profiler allocates, so by then
/// this is known.
pub(crate) fn is_installed() -> bool {
    INSTALLED.load(Relaxed)
}

/// Does nothing for a null block or no weight.
#[inline(never)]
pub(super) fn allocated(address: u64, weight: u64) {
    let wanted = address != 0 && weight != 0 && MEAN.load(Relaxed) != 0;
    let Some(lanes) = LANES.get().filter(|_| wanted) else { return };
    let registers = arch::here();
    os::keeping_errno(|| {
        let mut block = Block { address, serial: SERIAL.fetch_add(2, Relaxed), weight };
        let Some(mut record) = lanes.begin(TRAILER) else {
            block.serial |= ORPHAN;
            table::insert(block);
            LOST_BYTES.fetch_add(weight, Relaxed);
            return lose();
        };
        let tid = os::tid();
        let time = record.push_own_place(tid, registers);
        let ([name, name_end], address) =
            (os::thread_name(), if table::insert(block) { address } else { 0 });
        for word in [tid.into(), name, name_end, address, weight, block.serial, time] {
            record.words.push(word);
        }
        let words = record.words.len();
        record.words.commit();
        drop(record);
        sent(words);
        if table::bytes() > ALARM.load(Relaxed) && ALARM.swap(u64::MAX, SeqCst) != u64::MAX {
            WAKE_SAMPLER.notify();
        }
    });
}

#[inline(never)]
pub(super) fn freed(block: Block) {
    let Some(lanes) = LANES.get() else { return };
    os::keeping_errno(|| {
        let Some(mut record) = lanes.begin(2) else { return lose() };
        record.words.push(block.serial);
        record.words.push(time::monotonic());
        record.words.commit();
        drop(record);
        sent(2);
    });
}

fn sent(words: usize) {
    let before = WAITING_WORDS.fetch_add(words as u64 + 1, SeqCst);
    if (BACKLOG.saturating_sub(words as u64 + 1)..BACKLOG).contains(&before) {
        WAKE_SAMPLER.notify();
    }
}

fn lose() {
    if LOST_RECORDS.fetch_add(1, SeqCst) == 0 {
        WAKE_SAMPLER.notify();
    }
}

pub(crate) fn parse(words: &[u64]) -> Option<Record<'_>> {
    let (rest, &[serial, time]) = words.split_last_chunk()?;
    let (origin, &[address, weight]) = rest.split_last_chunk().unwrap_or((&[], &[0, 0]));
    Some(Record { time, block: Block { address, serial, weight }, origin })
}

/// The id and name of the thread that allocated, and where it was.
pub(crate) fn parse_origin(words: &[u64]) -> Option<(Tid, String, Place<'_>)> {
    let (place, &[tid, name, name_end]) = words.split_last_chunk()?;
    let name =
        [name, name_end].into_iter().flat_map(u64::to_ne_bytes).take_while(|&byte| byte != 0);
    Some((tid as Tid, escaped(&Vec::from_iter(name)), Place::parse(place)?))
}

pub(crate) fn is_orphan(block: Block) -> bool {
    block.serial & ORPHAN != 0
}

/// This process's lanes for allocations, with nothing left of an earlier run or of a parent's.
pub(crate) fn open() -> io::Result<&'static Lanes> {
    table::clear();
    take_losses();
    Lanes::get_or_create(&LANES)
}

/// Sets the mean number of bytes between samples; 0 for no samples.
pub(crate) fn set_mean(mean: u64) {
    MEAN.store(mean, Relaxed);
}

pub(crate) fn set_alarm(live_bytes: u64) {
    ALARM.store(live_bytes.min(u64::MAX - 1), SeqCst);
}

pub(crate) fn is_alarmed() -> bool {
    ALARM.load(SeqCst) == u64::MAX
}

pub(crate) fn has_backlog() -> bool {
    WAITING_WORDS.load(SeqCst) >= BACKLOG || LOST_RECORDS.load(SeqCst) > 0
}

/// Called just before a drain. Returns the records lost since the last, and the bytes allocated
/// in them.
pub(crate) fn take_losses() -> (u64, u64) {
    WAITING_WORDS.store(0, SeqCst);
    (LOST_RECORDS.swap(0, SeqCst), LOST_BYTES.swap(0, Relaxed))
}

/// Runs `start`, which launches a sampler, and waits for that to call [`ready`]. What a program
/// allocates straight after it starts the profiler is often most of its heap.
pub(crate) fn starting<T, E>(start: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    STARTING.store(1, SeqCst);
    let started = own_allocations::unsampled(start)?;
    if is_installed() {
        os::wait_for_zero(&STARTING, SECOND);
    }
    super::countdown::restart();
    Ok(started)
}

pub(crate) fn ready() {
    STARTING.store(0, SeqCst);
    os::futex_wake(&STARTING);
}

pub(crate) fn forget_after_fork() {
    set_mean(0);
    LANES.set(None);
}
