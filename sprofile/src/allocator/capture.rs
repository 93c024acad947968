//! Sends sampled allocations and their frees to the sampler, through lanes of their own.
//!
//! When no lane has room, nothing waits: the table still follows the block, and the sampler is told
//! to compare its own list with the table. Only the block's stack is lost.

use super::DEFAULT_INTERVAL;
use super::table::{self, Block};
use crate::context::registry;
use crate::session::bell;
use crate::signal::{self, Lanes, Walking};
use crate::sys::memory::{self, Live, PAGE};
use crate::sys::{self, Tid, arch, time};
use std::cell::Cell;
use std::ptr::{from_ref, null_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use std::{io, ops::Range};

/// The sampler is woken when this many words wait for it. Each time as many again pile up, samples
/// become half as frequent, so the lanes seldom fill even if it gets no core.
const BACKLOG: u64 = 16 << 10;
/// Past this many live blocks, each further `CROWD_STEP` also halves the rate, so that the table
/// follows a heap of any size.
const CROWD: u64 = 4096;
const CROWD_STEP: u64 = 512;
pub(crate) const GREATEST_MEAN: u64 = 1 << 40;
/// Marks the serial of a block whose record found no room.
const ORPHAN: u64 = 1;
const REACHED_ROOT: u64 = 1 << 32;
const CONTEXT_IS_TRUE: u64 = 1 << 33;
const TRAILER: usize = 8;

static LANES: AtomicPtr<Lanes> = AtomicPtr::new(null_mut());
static INSTALLED: AtomicBool = AtomicBool::new(false);
/// 1 once the sampler has said whether to record.
static READY: AtomicU32 = AtomicU32::new(0);
/// 0 while no new samples are wanted.
static MEAN: AtomicU64 = AtomicU64::new(0);
static SERIAL: AtomicU64 = AtomicU64::new(0);
static WAITING_WORDS: AtomicU64 = AtomicU64::new(0);
/// The live bytes at which to wake the sampler; `u64::MAX` once that has been done.
static ALARM: AtomicU64 = AtomicU64::new(0);
static LOST_RECORDS: AtomicU64 = AtomicU64::new(0);
static LOST_BYTES: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The part of this thread's stack that is known to be readable.
    static KNOWN: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
}

fn lanes() -> Option<&'static Lanes> {
    // SAFETY: null or leaked, and published with `Release`.
    unsafe { LANES.load(Acquire).as_ref() }
}

/// The mean for a thread's next draw.
pub(super) fn mean() -> u64 {
    let mean @ 1.. = MEAN.load(Relaxed) else { return DEFAULT_INTERVAL };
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
    let Some(lanes) = lanes().filter(|_| wanted) else { return };
    let registers = arch::here();
    sys::keeping_errno(|| {
        let mut block = Block { address, serial: SERIAL.fetch_add(2, Relaxed), weight };
        let Some(mut walking) = lanes.begin(registry::WORDS + TRAILER) else {
            block.serial |= ORPHAN;
            table::insert(block);
            LOST_BYTES.fetch_add(weight, Relaxed);
            return lose();
        };
        let tid = sys::tid();
        let mut shape = walk(&mut walking, tid, tid == lanes.pid, registers);
        let draft = &mut walking.draft;
        if registry::find(tid)
            .is_none_or(|buffer| buffer.copy(buffer.version(), |word| draft.push(word)))
        {
            shape |= CONTEXT_IS_TRUE;
        }
        let ([name, name_end], address) =
            (sys::thread_name(), if table::insert(block) { address } else { 0 });
        for word in
            [shape, tid.into(), name, name_end, address, weight, block.serial, time::monotonic()]
        {
            draft.push(word);
        }
        let words = draft.len();
        draft.commit();
        drop(walking);
        sent(words);
        if table::bytes() > ALARM.load(Relaxed) && ALARM.swap(u64::MAX, SeqCst) != u64::MAX {
            bell::ring();
        }
    });
}

/// Pushes the frames above `registers`' own, and returns their number and flags.
fn walk(
    walking: &mut Walking<'_>,
    tid: Tid,
    is_main: bool,
    registers: crate::unwind::Registers,
) -> u64 {
    let max_frames = walking.max_frames;
    let (draft, pages, Some(unwinder)) = walking.parts() else { return 0 };
    let top = memory::stack_top(is_main).next_multiple_of(PAGE);
    let known: Range<u64> =
        Some(KNOWN.get()).filter(|known| known.1 == top).map_or(top, |known| known.0)..top;
    let (mut live, low) = (Live::new(tid, pages), registers.sp & !(PAGE - 1));
    if known.contains(&registers.sp) {
        // SAFETY: these pages were all readable when the thread ran on them below its own first
        // frame, so they are its own stack. It may have protected those that it no longer uses.
        unsafe { live.trust(low..top) };
    }
    let mut is_ours = true;
    let walk = unwinder.walk_with(
        &mut live,
        registers,
        None,
        max_frames + 1,
        crate::logical::stack::of(tid),
        |address| {
            if !std::mem::take(&mut is_ours) {
                draft.push(address);
            }
        },
    );
    draft.truncate(walk.frames.saturating_sub(1));
    if signal::shows_own_stack(&walk, tid, low..known.start, top) {
        KNOWN.set((low, top));
    }
    draft.len() as u64 | if walk.reached_root { REACHED_ROOT } else { 0 }
}

#[inline(never)]
pub(super) fn freed(block: Block) {
    let Some(lanes) = lanes() else { return };
    sys::keeping_errno(|| {
        let Some(mut walking) = lanes.begin(2) else { return lose() };
        walking.draft.push(block.serial);
        walking.draft.push(time::monotonic());
        walking.draft.commit();
        drop(walking);
        sent(2);
    });
}

fn sent(words: usize) {
    let before = WAITING_WORDS.fetch_add(words as u64 + 1, SeqCst);
    if (BACKLOG.saturating_sub(words as u64 + 1)..BACKLOG).contains(&before) {
        bell::ring();
    }
}

fn lose() {
    if LOST_RECORDS.fetch_add(1, SeqCst) == 0 {
        bell::ring();
    }
}

/// What the sampler gets.
pub(crate) struct Record<'a> {
    pub time: u64,
    /// Of a free, only the serial is set. The address is 0 if the table had no room.
    pub block: Block,
    /// Where it was allocated, for [`Place::parse`]; empty for a free.
    pub place: &'a [u64],
}

impl<'a> Record<'a> {
    pub fn parse(words: &'a [u64]) -> Option<Self> {
        let (rest, &[serial, time]) = words.split_last_chunk()?;
        let (place, &[address, weight]) = rest.split_last_chunk().unwrap_or((&[], &[0, 0]));
        Some(Self { time, block: Block { address, serial, weight }, place })
    }
}

pub(crate) struct Place<'a> {
    pub tid: Tid,
    pub name: Vec<u8>,
    pub frames: &'a [u64],
    pub reached_root: bool,
    pub context: Option<&'a [u64]>,
}

impl<'a> Place<'a> {
    pub fn parse(words: &'a [u64]) -> Option<Self> {
        let (body, &[shape, tid, name, name_end]) = words.split_last_chunk()?;
        let (frames, context) = body.split_at_checked(shape as u32 as usize)?;
        let name =
            [name, name_end].into_iter().flat_map(u64::to_ne_bytes).take_while(|&byte| byte != 0);
        Some(Self {
            tid: tid as Tid,
            name: name.collect(),
            frames,
            reached_root: shape & REACHED_ROOT != 0,
            context: (shape & CONTEXT_IS_TRUE != 0).then_some(context),
        })
    }
}

pub(crate) fn is_orphan(block: Block) -> bool {
    block.serial & ORPHAN != 0
}

/// This process's lanes for allocations, with nothing left of an earlier run or of a parent's.
pub(crate) fn open() -> io::Result<&'static Lanes> {
    table::clear();
    take_losses();
    let lanes =
        lanes().filter(|lanes| lanes.pid == std::process::id()).map_or_else(Lanes::create, Ok)?;
    LANES.store(from_ref(lanes).cast_mut(), Release);
    Ok(lanes)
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
    READY.store(0, SeqCst);
    let started = super::countdown::unsampled(start)?;
    let deadline = time::monotonic() + time::SECOND;
    while is_installed() && READY.load(SeqCst) == 0 && time::monotonic() < deadline {
        sys::futex_wait(&READY, 0, 100 * time::MS);
    }
    super::countdown::restart();
    Ok(started)
}

pub(crate) fn ready() {
    READY.store(1, SeqCst);
    sys::futex_wake(&READY);
}

pub(crate) fn forget_after_fork() {
    set_mean(0);
    LANES.store(null_mut(), Relaxed);
}
