//! Combines sprofile logs and says where the time went.
//!
//! Every view and export of the `sprofile-merge` command takes the same path, and so can you:
//!
//! 1. [`Logs`] finds the epochs in some files and drops the repeats.
//! 2. A [`Query`] says which samples count ([`Filter`]) and how their stacks look ([`Shape`]).
//! 3. [`Query::profile`] adds them up, in parallel, into a [`Profile`].
//! 4. Its [`Row`]s hold the [`Totals`], and its [`Catalog`] says what each row stands for.
//!    [`Profile::group`] names the rows as `--by` does.
//!
//! That path is the whole of the library. The views and exports belong to the command, where each
//! view has `--json`; for single samples, read a log with the `sprofile-format` crate.
//!
//! ```no_run
//! use sprofile_merge::{Keep, Logs, Measure, Query};
//!
//! let logs = Logs::open(["logs"])?;
//! let mut query = Query::default();
//! query.filter.contexts.push("big.csv".into());
//! query.filter.from = Some("-10m".parse()?);
//!
//! let profile = query.profile(&logs, Keep::STACK)?;
//! for row in &profile.rows {
//!     let leaf = profile.catalog.frames(row.stack).next().unwrap();
//!     println!("{} {}", leaf.function, row.totals.get(Measure::Cpu));
//! }
//! for notice in logs.notices() {
//!     eprintln!("{notice}");
//! }
//! # Ok::<(), sprofile_merge::Error>(())
//! ```
//!
//! Results do not depend on the order of the inputs or on the number of threads. Names and
//! contexts are the profiled program's text: escape them before you show them.
#![forbid(unsafe_code)]

#[cfg(feature = "fleet")]
mod agent;
mod aggregate;
mod catalog;
// Public only for `main.rs`; no part of the API.
mod analysis;
#[doc(hidden)]
pub mod cli;
mod common;
mod export;
mod filter;
mod live;
mod load;
#[cfg(feature = "serve")]
mod net;
#[cfg(feature = "fleet")]
mod remote;
mod symbols;
mod text;
mod viewer;

pub use aggregate::{At, Dimension, Keep, Profile, Query, Row, Share, Totals};
pub use catalog::{
    Activity, ActivityRef, Catalog, ContextRef, Frame, Label, Module, Pattern, Process, ProcessRef,
    Request, RequestRef, Shape, StackRef, Thread, ThreadRef,
};
pub use common::error::Error;
pub use common::measure::Measure;
pub use common::notice::{Notice, NoticeKind};
pub use filter::{Filter, Moment, ThreadState};
pub use load::Logs;
pub use sprofile_format::{FrameKind, RunId, SpanId, State, Target, TraceId};

use aggregate::work::{LockWait, Party, Pending, Requests, Step, Trace};
use aggregate::{Epoch, HeapSample, Merge, Overview, Run, Scan, Sink, TaskTime};
use catalog::{AwaitKind, FrameRef, WaitKind};
use common::{human, span::Span};
use symbols::Symbols;
