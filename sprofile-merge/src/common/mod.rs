//! What every layer uses.

pub(crate) mod error;
pub(crate) mod human;
pub(crate) mod measure;
pub(crate) mod notice;
pub(crate) mod span;
