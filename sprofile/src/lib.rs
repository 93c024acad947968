//! An always-on sampling profiler that runs inside a service.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! sprofile::start(Duration::from_millis(100));
//! for path in std::env::args().skip(1) {
//!     let _c = sprofile::ctx!(file = path);
//!     // Time spent here, computing or waiting, is charged to this file.
//! }
//! ```
//!
//! It records every thread's stack, state and [contexts](ctx), and the process's memory, to
//! `logs/`. Read the logs with `sprofile-merge logs/*`. [`Config`] has the options.
//!
//! Recording needs Linux on x86_64 or aarch64. Elsewhere everything compiles, guards do nothing,
//! and [`start`] says once that it cannot record.

mod allocator;
mod config;
mod context;
mod error;
pub mod jit;
mod logical;
mod profiler;
mod stats;
pub mod sync;
mod work;

#[cfg(recorder)]
mod follow;
#[cfg(recorder)]
mod sampler;
#[cfg_attr(recorder, path = "session/mod.rs")]
#[cfg_attr(not(recorder), path = "session/unsupported.rs")]
mod session;
#[cfg(recorder)]
mod signal;
#[cfg(recorder)]
mod sys;
#[cfg(recorder)]
mod unwind;
#[cfg(recorder)]
mod writer;

#[cfg(all(recorder, fuzzing))]
#[doc(hidden)]
pub mod fuzz;

// The lock-free modules take their atomics from here, so that tests can swap in loom's.
#[cfg(recorder)]
use std::sync::atomic;

pub use allocator::Allocator;
pub use config::{Clock, Config, Mode, Symbols};
pub use context::{ContextGuard, ContextValue};
pub use error::Error;
pub use logical::{FrameGuard, Function};
pub use profiler::Profiler;
#[cfg(recorder)]
#[doc(hidden)]
pub use session::preload as __preload;
pub use stats::Stats;
#[cfg(feature = "tower")]
pub use work::tower;
#[cfg(feature = "tracing")]
pub use work::tracing;
pub use work::{Contexts, InContext, Request, RequestHandle, inherit, inherit_fn};

/// Starts recording, sampling once per `interval`, until the process exits.
///
/// This never fails or panics: if it cannot record, it warns once on stderr and the handle is
/// inert. Dropping the handle does not stop the profiler. It is short for
/// `Config::new().interval(interval).start()`.
pub fn start(interval: std::time::Duration) -> Profiler {
    Config::new().interval(interval).start()
}
