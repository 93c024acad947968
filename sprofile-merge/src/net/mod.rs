//! All that listens or connects. None of it runs unless the user asks.

pub(crate) mod server;
