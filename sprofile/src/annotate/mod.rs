//! What the host calls: contexts, futures, requests, locks and script frames. None of it ever waits
//! for our threads.

pub(crate) mod context;
#[cfg(recorder)]
pub(crate) mod follow;
pub mod jit;
pub(crate) mod logical;
#[cfg(recorder)]
pub(crate) mod own_allocations;
#[cfg(recorder)]
#[allow(unsafe_code)]
pub(crate) mod stacks;
#[allow(unsafe_code)]
pub mod sync;
pub(crate) mod work;
#[cfg(recorder)]
#[allow(unsafe_code)]
pub mod wrappers;
