//! Answers on a terminal. It lays out what `analysis` gives, and concludes nothing.

pub(crate) mod console;
mod contexts;
mod diff;
mod figures;
mod hang;
mod info;
mod locks;
mod memory;
mod page;
mod requests;
pub(crate) mod style;
mod summary;
mod table;
mod threads;
mod timeline;
mod top;
mod tree;
mod waits;

use page::{Page, Tone};
use table::Table;

/// An answer that can be printed, as JSON or as text.
pub(crate) trait Report: serde::Serialize {
    fn render(&self, page: &mut Page);
}
