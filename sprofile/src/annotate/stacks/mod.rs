//! Lets a thread take its own stack and hand it to the sampler: in the signal handler, in an
//! allocation, or as it releases a lock.
//!
//! - Everything that a walk needs is set aside beforehand, in a [`Lanes`]. Nothing waits or, apart
//!   from [`own_place`], allocates.
//! - A lane is used by whoever holds its ring's draft, and by nobody else.
//! - `Record::push_place` alone decides which part of a stack may be read in place.

mod lanes;
mod ring;
mod walk;

pub(crate) use lanes::{Collector, Lanes, SAMPLE_LANES};
pub(crate) use walk::{KnownStack, Place, Start, own_place};
