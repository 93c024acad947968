//! All that listens or connects. None of it runs unless the user asks.

#[cfg(feature = "fleet")]
pub(crate) mod client;
#[cfg(feature = "fleet")]
pub(crate) mod redact;
pub(crate) mod server;
#[cfg(feature = "fleet")]
pub(crate) mod store;
