//! The global allocator: the profiler's, inside one that counts bytes and aborts on re-entry.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};

struct Checked(sprofile::Allocator);

#[global_allocator]
static ALLOCATOR: Checked = Checked(sprofile::Allocator::system());

thread_local! {
    static INSIDE: Cell<bool> = const { Cell::new(false) };
    static ALLOCATED: Cell<u64> = const { Cell::new(0) };
}

/// Where each call is traced, if anywhere, and how many have been.
pub static TRACE: AtomicI32 = AtomicI32::new(-1);
pub static TRACED: AtomicU64 = AtomicU64::new(0);

/// Exactly how many bytes `body` allocates on this thread.
pub fn count(body: impl FnOnce()) -> u64 {
    let before = ALLOCATED.get();
    body();
    ALLOCATED.get() - before
}

fn enter<T>(size: usize, call: impl FnOnce() -> T) -> T {
    if INSIDE.replace(true) {
        std::process::abort();
    }
    ALLOCATED.set(ALLOCATED.get() + size as u64);
    if let descriptor @ 0.. = TRACE.load(Relaxed) {
        // SAFETY: reads one byte.
        unsafe { libc::write(descriptor, b"+".as_ptr().cast(), 1) };
        TRACED.fetch_add(1, Relaxed);
    }
    let result = call();
    INSIDE.set(false);
    result
}

// SAFETY: every call is passed on unchanged.
unsafe impl GlobalAlloc for Checked {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises.
        enter(layout.size(), || unsafe { self.0.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises.
        enter(layout.size(), || unsafe { self.0.alloc_zeroed(layout) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises.
        enter(0, || unsafe { self.0.dealloc(block, layout) });
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises.
        enter(size, || unsafe { self.0.realloc(block, layout, size) })
    }
}

/// Hands out addresses with no memory behind them, so a test can allocate terabytes.
pub struct Imaginary;

// SAFETY: not so, but it is never the global allocator, and its blocks are never touched.
unsafe impl GlobalAlloc for Imaginary {
    unsafe fn alloc(&self, _: Layout) -> *mut u8 {
        use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
        static NEXT: AtomicUsize = AtomicUsize::new(1 << 60);
        NEXT.fetch_add(16, Relaxed) as *mut u8
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}

    unsafe fn realloc(&self, _: *mut u8, _: Layout, _: usize) -> *mut u8 {
        std::ptr::null_mut()
    }
}

/// A block from [`Imaginary`].
pub struct Block(*mut u8, Layout);

static IMAGINARY: sprofile::Allocator<Imaginary> = sprofile::Allocator::new(Imaginary);

impl Block {
    pub fn new(size: usize) -> Self {
        let layout = Layout::from_size_align(size, 1).unwrap();
        // SAFETY: `Imaginary` asks nothing of its callers.
        Self(unsafe { IMAGINARY.alloc(layout) }, layout)
    }

    pub fn fail_to_grow(&self) {
        // SAFETY: as above.
        assert!(unsafe { IMAGINARY.realloc(self.0, self.1, 2 * self.1.size()) }.is_null());
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { IMAGINARY.dealloc(self.0, self.1) }
    }
}
