//! What the end-to-end tests share: running a host program under a deadline, and reading its logs.
//!
//! A host prints what it knows to be true with [`work::fact`]. Its test compares that with the log.
#![cfg(target_os = "linux")]

mod plugin;
mod recording;
mod run;
pub mod work;

pub use recording::{Recording, Row, TaskRow};
pub use run::{Host, Outcome, Running, assert_near, assert_share, merge_beside, sibling};
