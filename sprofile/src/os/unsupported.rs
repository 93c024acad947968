//! What the annotations need on a system where nothing is recorded.

use std::hash::{BuildHasher, RandomState};

/// Ids stay real, since other services may record them.
pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(std::process::id())
}
