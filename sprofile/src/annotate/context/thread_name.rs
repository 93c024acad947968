//! A thread's whole name, where it is longer than the 15 bytes that the kernel keeps.
//!
//! Only the thread itself can ask Rust for it, so it does at its first guard. The sampler reads it.

use crate::os;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicUsize};

const KERNEL_BYTES: usize = 15;

pub(super) struct WholeName {
    /// Stored last. 0 if the kernel's name is all that there is.
    len: AtomicUsize,
    bytes: [AtomicU8; 120],
}

impl WholeName {
    pub const fn new() -> Self {
        Self { len: AtomicUsize::new(0), bytes: [const { AtomicU8::new(0) }; _] }
    }

    pub fn clear(&self) {
        self.len.store(0, Release);
    }

    /// Takes the calling thread's.
    pub fn fill(&self) {
        self.clear();
        if os::thread_name().map(u64::to_ne_bytes).as_flattened()[KERNEL_BYTES - 1] == 0 {
            return;
        }
        let thread = std::thread::current();
        let name = thread.name().filter(|name| name.len() <= self.bytes.len()).unwrap_or_default();
        self.bytes.iter().zip(name.bytes()).for_each(|(place, byte)| place.store(byte, Relaxed));
        self.len.store(name.len(), Release);
    }

    /// `None` unless it begins with the kernel's name, since a thread can be renamed.
    pub fn completing(&self, start: &[u8]) -> Option<Vec<u8>> {
        let bytes = self.bytes[..self.len.load(Acquire)].iter().map(|byte| byte.load(Relaxed));
        Some(Vec::from_iter(bytes)).filter(|name| name.get(..KERNEL_BYTES) == Some(start))
    }
}
