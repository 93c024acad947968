//! The browser viewer: a bounded summary of some logs, and the page that draws it.

mod page;
#[cfg(feature = "serve")]
pub(crate) mod serve;
mod summary;

use crate::{Dimension, Error, Logs, Measure, Query};
use std::io::Write;

/// What a page is to show.
pub(crate) struct Subject<'a> {
    pub logs: &'a Logs,
    pub query: &'a Query,
    /// The measure and grouping that it opens on.
    pub measure: Measure,
    pub by: &'a [Dimension],
    pub max_bytes: u64,
}

/// Writes a report: one file that holds both the page and the summary.
pub(crate) fn write(subject: &Subject<'_>, out: &mut dyn Write) -> Result<(), Error> {
    let summary = summary::build(subject)?;
    if let Some(how) = &summary.thinning {
        subject.logs.advise(format!("{how} For more detail, narrow the filters or use `serve`."));
    }
    Ok(out.write_all(page::html(Some(&summary.bytes)).as_bytes())?)
}
