//! Warnings from our own threads, which come at a moment that the host knows nothing of.
//!
//! By then it may have closed stderr and opened its data under that number, or be about to fork. So
//! they go only to the file that was stderr at the start, and take no lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

static AT_START: AtomicU64 = AtomicU64::new(0);

fn identity() -> Option<u64> {
    // SAFETY: all zeros is a valid `stat`, and the call writes only that.
    unsafe {
        let mut about: libc::stat = std::mem::zeroed();
        (libc::fstat(libc::STDERR_FILENO, &mut about) == 0)
            .then(|| about.st_dev.rotate_left(40) ^ about.st_ino)
    }
}

pub(crate) fn remember() {
    AT_START.store(identity().unwrap_or(0), Relaxed);
}

/// Says each distinct text once.
pub(crate) fn warn(text: &str) {
    if let Some(line) =
        crate::os::first_time(text).filter(|_| identity() == Some(AT_START.load(Relaxed)))
    {
        // SAFETY: reads only the line.
        unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
    }
}
