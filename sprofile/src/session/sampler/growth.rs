//! Flushes the log at once when memory grows sharply or nears its limit. A process that runs out is
//! killed without warning, and its last second is the one that matters.
//!
//! The allocator wakes the sampler when the heap passes a mark. Memory is touched some time after it
//! is allocated, and not all of it comes from the allocator, so while it grows it is also polled.

use super::Sampler;
use super::heap::Heap;
use super::outbox::whole_ms;
use super::tick::TickKind;
use crate::Config;
use crate::capture::allocator::{records, table};
use crate::model::time::{MS, SECOND};
use crate::os::proc::{self, Leaf};
use crate::os::time;
use sprofile_format::Tick;

const MIB: u64 = 1 << 20;
const POLL: u64 = 10 * MS;
/// Polling goes on for this long after the last sharp growth.
const WATCH: u64 = 500 * MS;
/// How fast a mark falls back, so that a load that only rises and falls raises few alarms.
const HALF_LIFE: u64 = 60 * SECOND;

/// Anonymous memory, the sampled heap, and the control group's use.
type Levels = [u64; 3];

#[derive(Default)]
pub(super) struct Growth {
    /// The highest levels lately; `None` before the first tick.
    marks: Option<Levels>,
    marked_at: u64,
    /// What is left below the group's limit, and that limit.
    room: Option<(u64, u64)>,
    watch_until: u64,
    /// No poll or urgent flush comes before this.
    rest_until: u64,
    /// Whether the tick under way is one of ours.
    is_urgent: bool,
}

impl Growth {
    /// The level that counts as sharp growth from `mark`. Steps shrink as the limit nears.
    fn alarm(&self, mark: u64) -> u64 {
        let near =
            self.room.map_or(u64::MAX, |(room, limit)| (room / 4).max(limit / 256).max(MIB / 4));
        mark.saturating_add((mark / 8).max(8 * MIB).min(near))
    }

    fn has_grown(&self, levels: Levels) -> bool {
        self.marks.is_some_and(|marks| {
            levels.into_iter().zip(marks).any(|(level, mark)| level > self.alarm(mark))
        })
    }

    fn mark(&mut self, now: u64, levels: Levels) {
        let age = now.saturating_sub(std::mem::replace(&mut self.marked_at, now));
        let (kept, marks) =
            ((-(age as f64) / HALF_LIFE as f64).exp2(), self.marks.unwrap_or(levels));
        let marks: Levels = std::array::from_fn(|at| {
            levels[at] + (marks[at].saturating_sub(levels[at]) as f64 * kept) as u64
        });
        self.marks = Some(marks);
        records::set_alarm(self.alarm(marks[1]));
    }

    /// When memory should next be looked at, apart from ticks.
    fn next_look(&self, is_alarmed: bool) -> u64 {
        match self.room {
            _ if is_alarmed || self.rest_until < self.watch_until => self.rest_until,
            Some((room, limit)) if room < limit / 10 => self.rest_until + SECOND / 2,
            _ => u64::MAX,
        }
    }
}

impl Sampler {
    fn levels(&mut self, anonymous: u64) -> Levels {
        let limited = self.gauges.limited();
        self.growth.room = limited.map(|(used, limit)| (limit.saturating_sub(used), limit));
        [anonymous, table::bytes(), limited.map_or(0, |(used, _)| used)]
    }

    /// The thread that started the profiler waits for this.
    pub(super) fn begin_heap(&mut self, config: &Config) {
        self.heap = Heap::new(config, self.pace.budget(), &self.out);
        if self.heap.is_some() {
            // This gives the allocator its unwinder.
            self.collect();
            self.pause_memory(config.paused);
        }
        records::ready();
    }

    pub(super) fn pause_memory(&mut self, paused: bool) {
        self.heap.iter_mut().for_each(|heap| heap.set_paused(paused));
        self.gauges.start_afresh();
    }

    /// Logs the heap's changes, and completes the tick.
    pub(super) fn log_memory(&mut self, tick: &mut Tick, now: u64, kind: TickKind) {
        let anonymous = tick.memory.map_or(0, |memory| memory.anonymous);
        if let Some(heap) = &mut self.heap {
            heap.log(kind.sweep, &mut self.threads, &mut self.pace.rng, &mut self.out);
            tick.memory.iter_mut().for_each(|memory| memory.heap = heap.live());
        }
        let is_urgent = std::mem::take(&mut self.growth.is_urgent);
        self.gauges.fill(tick, now, is_urgent || kind.caller.is_some());
        let mut levels = self.levels(anonymous);
        if is_urgent || self.growth.has_grown(levels) {
            self.growth.watch_until = now + WATCH;
        }
        if kind.sweep {
            levels[1] = levels[1].max(self.heap.as_mut().map_or(0, Heap::take_peak));
            self.growth.mark(now, levels);
        }
    }

    pub(super) fn next_look(&self) -> u64 {
        if self.paused {
            u64::MAX
        } else {
            self.growth.next_look(self.heap.is_some() && records::is_alarmed())
        }
    }

    /// Does what cannot wait for a tick. Returns false if there was nothing.
    pub(super) fn attend_to_memory(&mut self, now: u64) -> bool {
        if self.heap.is_some() && records::has_backlog() {
            self.collect();
            if self.heap.as_ref().is_some_and(|heap| heap.is_full()) && !self.paused {
                self.sweep(None);
                self.flush(None);
            }
        } else if now < self.next_look() {
            return false;
        }
        if now >= self.next_look() {
            self.look_at_memory(now);
        }
        true
    }

    fn look_at_memory(&mut self, now: u64) {
        let cost = time::own_cpu();
        let status = self.probe.read(self.own_threads[0], &mut self.own_files, Leaf::Status);
        let anonymous = status
            .ok()
            .and_then(|text| proc::parse_status(text).memory)
            .map_or(0, |memory| memory.anonymous);
        self.gauges.read_group(now, anonymous, false);
        let levels = self.levels(anonymous);
        // A tick needs a millisecond of its own.
        if whole_ms(now) > self.out.now
            && (self.growth.has_grown(levels) || self.heap.is_some() && records::is_alarmed())
        {
            self.growth.is_urgent = true;
            self.sweep(None);
            self.flush(None);
        }
        // With many threads a flush is dear, and these may take a twentieth of a core at most.
        self.growth.rest_until = now + POLL.max(20 * (time::own_cpu() - cost));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many flushes these levels, in MiB and 10 ms apart, call for; and the level of the last.
    fn flushes(levels: impl Iterator<Item = u64>, limit: Option<u64>) -> (usize, u64) {
        let (mut growth, mut flushed) = (Growth::default(), (0, 0));
        growth.mark(0, [0; 3]);
        for (step, level) in (1..).zip(levels) {
            growth.room = limit.map(|limit| ((limit - level) * MIB, limit * MIB));
            if growth.has_grown([level * MIB, 0, 0]) {
                growth.mark(step * POLL, [level * MIB, 0, 0]);
                flushed = (flushed.0 + 1, level);
            }
        }
        flushed
    }

    #[test]
    fn flushes_close_in_on_the_limit_and_ignore_a_sawtooth() {
        let (count, last) = flushes(0..1000, Some(1000));
        assert!(count < 60 && last >= 995, "{count} {last}");
        let (count, last) = flushes(0..1000, None);
        assert!(count < 40 && last >= 888, "{count} {last}");
        assert_eq!(flushes((0..1000).map(|step| step % 2 * 500), None), (1, 500));
    }
}
