//! Logs and outputs in object storage: how keys are laid out, and which a question needs.

mod choose;
mod fetch;
pub(crate) mod key;
mod stage;

pub(crate) use choose::Need;
pub(crate) use fetch::Fetcher;
pub(crate) use stage::write_file;
#[cfg(feature = "parquet")]
pub(crate) use stage::write_folder;
