//! The HTTP server of every listener. A route is a plain function from a request to a response.

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;

pub(crate) use hyper::StatusCode;

/// Browsers send every cookie that any other local server has set.
const MAX_HEAD_BYTES: usize = 64 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// Further connections wait, so that descriptors and threads stay bounded.
const MAX_CONNECTIONS: usize = 256;

const HEADERS: [(&str, &str); 5] = [
    ("cache-control", "no-store"),
    ("content-security-policy", "frame-ancestors 'none'"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

/// No route reads a body.
pub(crate) type Request = hyper::Request<()>;
pub(crate) type Response = hyper::Response<Vec<u8>>;

pub(crate) fn respond(status: StatusCode, content_type: &'static str, body: Vec<u8>) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    for (name, value) in HEADERS.into_iter().chain([("content-type", content_type)]) {
        response.headers_mut().insert(name, hyper::header::HeaderValue::from_static(value));
    }
    response
}

pub(crate) fn text(status: StatusCode, text: impl Into<String>) -> Response {
    respond(status, "text/plain; charset=utf-8", text.into().into_bytes())
}

/// Whether a request names this machine. A foreign name that resolves to loopback is how a web page
/// would get in. The port may be any, as it is at the near end of an SSH tunnel.
pub(crate) fn is_local(request: &Request) -> bool {
    let hosts = Vec::from_iter(request.headers().get_all("host"));
    let [host] = hosts[..] else { return false };
    let host = host.to_str().unwrap_or_default();
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let name = name.map_or(host, |(name, _)| name);
    let address = name.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    name == "localhost" || address.is_ok_and(|address| address.is_loopback())
}

/// Comparing digests takes no longer for a near miss.
pub(crate) fn is_token(given: &[u8], token: &str) -> bool {
    hmac_sha256::Hash::hash(given) == hmac_sha256::Hash::hash(token.as_bytes())
}

/// Serves until the process ends. Each call of `answer` has a thread to itself, and may block.
pub(crate) fn serve(
    listener: TcpListener,
    answer: impl Fn(&Request) -> Response + Send + Sync + 'static,
) -> io::Result<()> {
    let (answer, room) = (Arc::new(answer), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    let service = service_fn(move |request: hyper::Request<_>| {
        let (answer, request) = (answer.clone(), request.map(drop));
        tokio::task::spawn_blocking(move || answer(&request).map(Full::<Bytes>::from))
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
    http.max_buf_size(MAX_HEAD_BYTES).keep_alive(false);
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        while let Ok(place) = room.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                // As when descriptors have run out.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let connection = http.serve_connection(TokioIo::new(stream), service.clone());
            // A connection that fails concerns nobody else.
            tokio::spawn(async move { drop((connection.await, place)) });
        }
        Ok(())
    })
}
