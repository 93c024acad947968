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
#![deny(unsafe_code)]

// The layers, which docs/design.md maps.
#[cfg(recorder)]
mod account;
mod annotate;
mod capture;
mod model;
mod os;
mod session;
#[cfg(recorder)]
mod unwind;
#[cfg(recorder)]
mod writer;

#[cfg(all(recorder, fuzzing))]
#[doc(hidden)]
pub mod fuzz;

// The lock-free modules take their atomics from here, so that tests can swap in loom's.
#[cfg(recorder)]
use std::{sync::atomic, thread::yield_now};

pub use annotate::context::{ContextGuard, ContextValue};
pub use annotate::logical::{FrameGuard, Function};
#[cfg(feature = "tower")]
pub use annotate::work::tower;
#[cfg(feature = "tracing")]
pub use annotate::work::tracing;
pub use annotate::work::{Contexts, InContext, Request, inherit, inherit_fn};
#[cfg(recorder)]
#[doc(hidden)]
pub use annotate::wrappers as __wrappers;
pub use annotate::{jit, sync};
pub use capture::allocator::Allocator;
pub use model::request::RequestHandle;
pub use model::{Clock, Error, Mode, Stats, Symbols};
#[cfg(recorder)]
#[doc(hidden)]
pub use session::preload as __preload;
pub use session::{Config, Profiler};

/// Starts recording, sampling once per `interval`, until the process exits.
///
/// This never fails or panics: if it cannot record, it warns once on stderr and the handle is
/// inert. Dropping the handle does not stop the profiler. It is short for
/// `Config::new().interval(interval).start()`.
pub fn start(interval: std::time::Duration) -> Profiler {
    Config::new().interval(interval).start()
}
