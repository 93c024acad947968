//! Names for the machine code that a program generates.
//!
//! A runtime that writes `/tmp/perf-PID.map` needs none of this: the profiler reads that file. For
//! stacks to pass through generated code, it must keep frame pointers.
//!
//! ```
//! # let code = [0xC3u8];
//! let start = code.as_ptr().addr();
//! sprofile::jit::register(start..start + code.len(), "fib");
//! // ... and before the memory is freed:
//! sprofile::jit::unregister(start..start + code.len());
//! ```
//!
//! These work before `start`, and do nothing where there is no recorder.

#[cfg(recorder)]
mod perf_map;
#[cfg(recorder)]
mod ranges;
#[cfg(recorder)]
mod registered;

use std::io;
use std::ops::Range;

/// Names the code at these addresses, in place of any earlier name. A name keeps 1,024 bytes.
pub fn register(code: Range<usize>, name: &str) {
    #[cfg(recorder)]
    registered::set(code.start as u64..code.end as u64, Some(name));
    #[cfg(not(recorder))]
    let _ = (code, name);
}

/// Forgets the names at these addresses. Samples that were already taken keep them.
pub fn unregister(code: Range<usize>) {
    #[cfg(recorder)]
    registered::set(code.start as u64..code.end as u64, None);
    #[cfg(not(recorder))]
    let _ = code;
}

/// Also writes all that is registered, now and from now on, to `/tmp/perf-PID.map`, where `perf`
/// looks for it. A forked child must call this again.
///
/// # Errors
///
/// If the file cannot be written, or is not a plain file of this user's.
pub fn write_perf_map() -> io::Result<()> {
    #[cfg(recorder)]
    registered::write_perf_map()?;
    Ok(())
}

/// The writer's view of both sources of names.
#[cfg(recorder)]
pub(crate) struct Names {
    perf_map: perf_map::PerfMap,
    /// Whether the map has been read since the current batch arrived.
    is_fresh: bool,
}

#[cfg(recorder)]
impl Names {
    pub fn new() -> Self {
        Self { perf_map: perf_map::PerfMap::of_this_process(), is_fresh: false }
    }

    /// The name of the code that was at `address` at `time`. A perf map has no times, so its latest
    /// entry counts. It is read only once some sample needs it.
    pub fn name(&mut self, address: u64, time: u64) -> Option<std::sync::Arc<str>> {
        registered::name(address, time).or_else(|| {
            if !std::mem::replace(&mut self.is_fresh, true) {
                self.perf_map.refresh();
            }
            self.perf_map.ranges.get(address).cloned()
        })
    }

    /// Returns why some code may have no name.
    pub fn after_batch(&mut self) -> Option<String> {
        let was_needed = std::mem::take(&mut self.is_fresh);
        let is_full =
            was_needed && (self.perf_map.ranges.has_overflowed || registered::has_overflowed());
        let full = "some generated code has no name: the names have passed their limit of 32 MiB";
        self.perf_map.problem.take().or_else(|| is_full.then(|| full.into()))
    }
}
