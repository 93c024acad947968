//! Layers that make each HTTP request a [`Request`], and pass it on to other services.
//!
//! ```text
//! let app = axum::Router::new().route(..).layer(sprofile::tower::ServerLayer::new());
//! let client = sprofile::tower::ClientLayer::new().layer(hyper_client);
//! ```

mod names;
mod response;

use super::future::Next;
use super::traceparent;
use crate::{Request, RequestHandle};
use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Method, Uri};
use names::Namer;
pub use response::{ResponseBody, ResponseFuture};
use std::task::{Context, Poll};
use tower_layer::Layer;
use tower_service::Service;

/// Starts a request for each call, which ends with the response's body. It is a step of the call's
/// [`Request::HEADER`], or else of its `traceparent`. Its [`RequestHandle`] is among the call's
/// extensions.
#[derive(Clone, Debug, Default)]
pub struct ServerLayer {
    namer: Namer,
}

impl ServerLayer {
    /// Names requests by method and `axum`'s matched route, or a gRPC call's service and method.
    /// No other part of a path is kept, since it could be a person's data.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names requests with `name`.
    pub fn named(
        name: impl Fn(&Method, &Uri, &Extensions) -> String + Send + Sync + 'static,
    ) -> Self {
        Self { namer: Namer::custom(name) }
    }
}

impl<S> Layer<S> for ServerLayer {
    type Service = Server<S>;

    fn layer(&self, inner: S) -> Server<S> {
        Server { inner, namer: self.namer.clone() }
    }
}

/// The service of a [`ServerLayer`].
#[derive(Clone, Debug)]
pub struct Server<S> {
    inner: S,
    namer: Namer,
}

impl<S, In, Out> Service<http::Request<In>> for Server<S>
where
    S: Service<http::Request<In>, Response = http::Response<Out>>,
    Out: http_body::Body,
{
    type Response = http::Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut call: http::Request<In>) -> Self::Future {
        let request = Request::from_traceparent(parent(call.headers()), self.namer.served(&call));
        call.extensions_mut().insert(request.handle());
        let entered = request.enter();
        let future = self.inner.call(call);
        drop(entered);
        // Between frames, the request waits for its caller to take them.
        ResponseFuture::new(future, request, Next::Pending)
    }
}

/// The value of the header that names the caller's step, or nothing.
fn parent(headers: &HeaderMap) -> &[u8] {
    static NAMES: [HeaderName; 2] =
        [HeaderName::from_static(Request::HEADER), HeaderName::from_static("traceparent")];
    let valid = |name| {
        let mut values = headers.get_all(name).iter().map(HeaderValue::as_bytes);
        values.next().filter(|only| values.next().is_none() && traceparent::parse(only).is_some())
    };
    NAMES.iter().find_map(valid).unwrap_or_default()
}

/// Makes each outgoing call a step of the current request, which ends with the response's body,
/// and names that step in [`Request::HEADER`]. It never adds or changes a W3C header. A call
/// outside any request starts one, in the trace that its headers name, if any.
#[derive(Clone, Debug, Default)]
pub struct ClientLayer {
    namer: Namer,
}

impl ClientLayer {
    /// Names steps by the word `call` and the method, with a gRPC call's service and method. No
    /// other part of an address is kept, since it could be a person's data.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names steps with `name`.
    pub fn named(
        name: impl Fn(&Method, &Uri, &Extensions) -> String + Send + Sync + 'static,
    ) -> Self {
        Self { namer: Namer::custom(name) }
    }
}

impl<S> Layer<S> for ClientLayer {
    type Service = Client<S>;

    fn layer(&self, inner: S) -> Client<S> {
        Client { inner, namer: self.namer.clone() }
    }
}

/// The service of a [`ClientLayer`].
#[derive(Clone, Debug)]
pub struct Client<S> {
    inner: S,
    namer: Namer,
}

impl<S, Out, In> Service<http::Request<Out>> for Client<S>
where
    S: Service<http::Request<Out>, Response = http::Response<In>>,
    In: http_body::Body,
{
    type Response = http::Response<ResponseBody<In>>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut call: http::Request<Out>) -> Self::Future {
        let name = self.namer.sent(&call);
        let step = match RequestHandle::current() {
            Some(current) => current.child(&name),
            None => Request::from_traceparent(parent(call.headers()), &name),
        };
        // A proxy's call may have its own caller's value, which this replaces.
        if let Ok(value) = HeaderValue::try_from(step.traceparent()) {
            call.headers_mut().insert(Request::HEADER, value);
        }
        ResponseFuture::new(self.inner.call(call), step, Next::Paused)
    }
}
