//! Combines sprofile logs and says where the time went.
//!
//! Every view and export of the `sprofile-merge` command takes the same path, and so can you:
//!
//! 1. [`Logs`] finds the epochs in some files and drops the repeats.
//! 2. A [`Query`] says which samples count ([`Filter`]) and how their stacks look ([`Shape`]).
//! 3. [`Query::profile`] adds them up, in parallel, into a [`Profile`]. Where sums will not do,
//!    [`Query::scan`] hands each sample to a [`Sink`] of your own.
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

mod aggregate;
mod catalog;
#[doc(hidden)]
pub mod cli;
mod error;
mod export;
mod filter;
mod load;
mod output;
mod report;
mod symbols;
mod text;
mod viewer;
mod work;

pub use aggregate::{
    At, Dimension, Epoch, HeapSample, Keep, Measure, Merge, Overview, Profile, Query, Row, Run,
    Scan, Share, Sink, Totals,
};
pub use catalog::{
    Activity, ActivityRef, Catalog, ContextRef, Frame, FrameRef, Module, Process, ProcessRef,
    Request, RequestRef, SourceFrame, StackRef, Symbolizer, Thread, ThreadRef, WaitKind,
};
pub use error::Error;
pub use filter::{Filter, Label, Moment, Pattern, Shape, Span, ThreadState};
pub use load::{Logs, Notice, NoticeKind};
pub use sprofile_format as format;
pub use symbols::Symbols;
pub use work::{Activation, LockWait, Party, Pending, Requests, Step, Trace};
