//! The global allocator that samples.
//!
//! It runs inside any allocation of the host's: before `main`, under any lock, while a thread
//! panics or exits. So it keeps the signal handler's rules (no lock, allocation or panic, and
//! `errno` is kept), and its thread-local state is constant and has no destructor.

#[cfg(recorder)]
pub(crate) mod countdown;
#[cfg(recorder)]
pub(crate) mod records;
#[cfg(recorder)]
pub(crate) mod table;

use std::alloc::{GlobalAlloc, Layout, System};

/// A global allocator that records which code allocates, and what it still holds.
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: sprofile::Allocator = sprofile::Allocator::system();
/// # fn main() {}
/// ```
///
/// To wrap another allocator, name its type: `sprofile::Allocator<Jemalloc>` and
/// `sprofile::Allocator::new(Jemalloc)`.
///
/// It samples about once in 512 KiB, with the stack, thread and contexts, and follows each sampled
/// block until it is freed. Read the result with `sprofile-merge memory logs/*`. While no profiler
/// is running it records nothing.
#[derive(Debug, Default)]
pub struct Allocator<A = System>(A);

impl Allocator {
    /// Wraps the system's allocator.
    pub const fn system() -> Self {
        Self(System)
    }
}

impl<A> Allocator<A> {
    /// Wraps `inner`, which does all the allocating.
    pub const fn new(inner: A) -> Self {
        Self(inner)
    }

    /// The allocator that it wraps.
    pub const fn inner(&self) -> &A {
        &self.0
    }
}

// The rare paths are functions of their own, so that the usual ones end in a jump to `A`.
// SAFETY: every call goes to `A` with the same arguments, and its result is returned unchanged.
#[allow(unsafe_code)]
unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        #[cfg(recorder)]
        if countdown::expires(layout.size()) {
            // SAFETY: the caller's promises.
            return unsafe { self.sampled_alloc(layout, false) };
        }
        // SAFETY: the caller's promises.
        unsafe { self.0.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        #[cfg(recorder)]
        if countdown::expires(layout.size()) {
            // SAFETY: the caller's promises.
            return unsafe { self.sampled_alloc(layout, true) };
        }
        // SAFETY: the caller's promises.
        unsafe { self.0.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        #[cfg(recorder)]
        if table::may_hold(block as u64) {
            // SAFETY: the caller's promises.
            return unsafe { self.sampled_dealloc(block, layout) };
        }
        // SAFETY: the caller's promises.
        unsafe { self.0.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        #[cfg(recorder)]
        if countdown::expires(size) || table::may_hold(block as u64) {
            // SAFETY: the caller's promises.
            return unsafe { self.sampled_realloc(block, layout, size) };
        }
        // SAFETY: the caller's promises.
        unsafe { self.0.realloc(block, layout, size) }
    }
}

/// Each has the safety conditions of the method that calls it. A block leaves the table before `A`
/// frees it, since another thread may be given its address at once.
#[cfg(recorder)]
#[allow(unsafe_code)]
impl<A: GlobalAlloc> Allocator<A> {
    #[cold]
    #[inline(never)]
    unsafe fn sampled_alloc(&self, layout: Layout, zeroed: bool) -> *mut u8 {
        let weight = countdown::settle(layout.size());
        // SAFETY: the caller's promises.
        let block =
            unsafe { if zeroed { self.0.alloc_zeroed(layout) } else { self.0.alloc(layout) } };
        records::allocated(block as u64, weight);
        block
    }

    #[cold]
    #[inline(never)]
    unsafe fn sampled_dealloc(&self, block: *mut u8, layout: Layout) {
        if let Some(sampled) = table::remove(block as u64) {
            records::freed(sampled);
        }
        // SAFETY: the caller's promises.
        unsafe { self.0.dealloc(block, layout) }
    }

    /// Counts as a free and an allocation of the new size.
    #[cold]
    #[inline(never)]
    unsafe fn sampled_realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let (weight, old) = (countdown::settle(size), table::remove(block as u64));
        // SAFETY: the caller's promises.
        let new = unsafe { self.0.realloc(block, layout, size) };
        // When it fails, the old block lives on.
        if let Some(old) = old.filter(|&old| !new.is_null() || !table::insert(old)) {
            records::freed(old);
        }
        records::allocated(new as u64, weight);
        new
    }
}
