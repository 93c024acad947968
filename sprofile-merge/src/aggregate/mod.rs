//! Reads filtered records into sinks, in parallel, and adds them up.

mod dimension;
mod epoch;
mod feed;
mod frames;
mod heap;
mod overview;
mod profile;
mod query;
mod rollup;
mod sink;
mod totals;

pub use dimension::Dimension;
pub use epoch::Epoch;
pub(crate) use heap::place;
pub use heap::{At, HeapSample};
pub use overview::{Overview, Run};
pub use profile::{Keep, Profile, Row};
pub use query::{Query, Scan};
pub(crate) use rollup::{Resolution, Rollup};
pub use sink::{Merge, Sink};
pub use totals::{Measure, Share, Totals};
pub(crate) use {feed::Feed, profile::Sums};
