//! The views. Each is a plain struct: serializing it gives `--json`, and rendering it gives the
//! text, so the two cannot disagree.

pub(crate) mod caveats;
pub(crate) mod contexts;
pub(crate) mod diff;
pub(crate) mod dump;
pub(crate) mod figures;
pub(crate) mod hang;
pub(crate) mod info;
mod locks;
pub(crate) mod memory;
mod noise;
mod page;
mod pending;
pub(crate) mod requests;
pub(crate) mod summary;
mod table;
pub(crate) mod threads;
pub(crate) mod timeline;
pub(crate) mod top;
pub(crate) mod tree;
pub(crate) mod waits;

pub(crate) use page::{Page, Tone};
use table::Table;

/// An answer to a question.
pub(crate) trait Report: serde::Serialize {
    fn render(&self, page: &mut Page);
}
