//! The browser viewer: a bounded summary of some logs, and the page that draws it.

mod folded;
mod page;
#[cfg(feature = "serve")]
pub(crate) mod serve;
mod summary;

pub(crate) use folded::Inputs;

use crate::Error;
use crate::export::Export;
use std::io::Write;

/// Writes a report: one file that holds both the page and the summary.
pub(crate) fn write(export: &Export<'_>, out: &mut dyn Write) -> Result<(), Error> {
    let summary = summary::build(export)?;
    if let Some(how) = &summary.thinning {
        export.logs.advise(format!("{how} For more detail, narrow the filters or use `serve`."));
    }
    Ok(out.write_all(page::html(Some(&summary.bytes)).as_bytes())?)
}
