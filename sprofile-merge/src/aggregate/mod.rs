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
mod stacks;
mod totals;

pub use dimension::Dimension;
pub use heap::At;
pub use profile::{Keep, Profile, Row};
pub use query::Query;
pub use totals::{Measure, Share, Totals};

pub(crate) use epoch::Epoch;
pub(crate) use feed::Feed;
pub(crate) use heap::{HeapSample, place};
pub(crate) use overview::{Overview, Run};
pub(crate) use profile::Sums;
pub(crate) use query::Scan;
pub(crate) use rollup::{Resolution, Rollup};
pub(crate) use sink::{Merge, Sink};
