//! The HTTP client, and the runtime that lets ordinary threads use it.

use super::redact;
use crate::Error;
use futures_util::{StreamExt, stream};
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{ClientBuilder, Url};
use std::sync::LazyLock;
use std::time::Duration;
use tokio::runtime::{Builder, Runtime};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How many requests are in flight at once.
pub(crate) const AT_ONCE: usize = 16;

/// Its one thread keeps idle connections in order between calls.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
    runtime.expect("cannot start a thread for the network")
});

pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.block_on(work)
}

/// Waits for them all, a few at a time, and keeps their order.
pub(crate) fn all<T>(work: impl IntoIterator<Item: Future<Output = T>>) -> Vec<T> {
    block_on(stream::iter(work).buffered(AT_ONCE).collect())
}

/// Must come before any client is built.
#[allow(deprecated, reason = "aws-lc adds post-quantum key exchange, but takes minutes to build")]
pub(super) fn choose_cryptography() {
    // It fails only if one has been chosen already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

pub(crate) fn builder() -> ClientBuilder {
    choose_cryptography();
    let name = concat!("sprofile-merge/", env!("CARGO_PKG_VERSION"));
    ClientBuilder::new().user_agent(name).connect_timeout(CONNECT_TIMEOUT)
}

/// The value of an option. It is never repeated in an error, as it may hold a secret by mistake.
pub(crate) fn address(option: &str, text: &str, variable: &str) -> Result<Url, Error> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    match url {
        Some(url) if url.authority().contains('@') || url.query().is_some() => {
            Err(Error::Usage(format!(
                "{option} takes no password or query, since any user can read a command line; put \
                 credentials in {variable}"
            )))
        }
        Some(url) => Ok(url),
        None => Err(Error::Usage(format!("{option} takes an address such as http://HOST:PORT"))),
    }
}

/// A header whose value is never printed.
pub(crate) fn secret_header(name: &str, value: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let mut value = HeaderValue::from_bytes(value.trim_ascii()).ok()?;
    value.set_sensitive(true);
    Some((name.trim().parse().ok()?, value))
}

pub(crate) fn failed(error: reqwest::Error) -> String {
    redact::describe(&error.without_url())
}
