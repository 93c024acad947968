//! The browser viewer: a bounded summary of some logs, the command's answers about them, and the
//! page that draws both. The page filters and adds up, and draws no conclusion of its own.

mod answers;
mod page;
#[cfg(feature = "serve")]
pub(crate) mod serve;
mod summary;

use crate::{Dimension, Error, Logs, Measure, Query};
use std::io::Write;
use summary::Draft;

/// What a page is to show.
pub(crate) struct Subject {
    pub query: Query,
    /// The same, as the command's summary and `diff` shape it.
    pub brief: Query,
    /// The measure and grouping that it opens on.
    pub measure: Measure,
    pub by: Vec<Dimension>,
    pub max_bytes: u64,
}

impl Subject {
    fn check(&self) -> Result<(), Error> {
        let remedy = if self.by.contains(&Dimension::Request) {
            "a page cannot group by request; use --by request-name, or its Requests tab"
        } else if self.by.contains(&Dimension::Waker) {
            "a page cannot group by waker; its Waits tab has them, and so does an SVG"
        } else {
            return Ok(());
        };
        Err(Error::Usage(remedy.into()))
    }
}

/// Writes a report: one file that holds the page, the summary and the likeliest answers.
pub(crate) fn write(logs: &Logs, subject: &Subject, out: &mut dyn Write) -> Result<(), Error> {
    subject.check()?;
    let draft = Draft::new(logs, &subject.query, subject.max_bytes, None)?;
    let stored = answers::store(logs, subject, &draft);
    let summary = draft.encode(logs, subject, serde_json::json!({ "stored": stored }))?;
    draft.advice.iter().for_each(|text| logs.advise(text));
    if let Some(how) = &summary.thinning {
        logs.advise(format!("{how} For more detail, narrow the filters or use `serve`."));
    }
    Ok(out.write_all(page::html(Some(&summary.bytes)).as_bytes())?)
}
