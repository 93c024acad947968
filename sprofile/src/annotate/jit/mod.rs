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
pub(crate) mod registered;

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
