//! Layers that make each HTTP request a [`Request`], and pass it on to other services.
//!
//! ```text
//! let app = axum::Router::new().route(..).layer(sprofile::tower::ServerLayer::new());
//! let client = sprofile::tower::ClientLayer::new().layer(hyper_client);
//! ```

use crate::{InContext, Request, RequestHandle};
use http::{Extensions, HeaderValue, Method, Uri};
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use tower_layer::Layer;
use tower_service::Service;

const HEADER: &str = "traceparent";

type Namer = dyn Fn(&Method, &Uri, &Extensions) -> String + Send + Sync;

/// Starts a request for each call, as a step of its `traceparent` if it has one. The request ends
/// when the response's head is ready. Its [`RequestHandle`] is among the call's extensions.
#[derive(Clone)]
pub struct ServerLayer {
    name: Arc<Namer>,
}

impl ServerLayer {
    /// Names requests by method and path, with `{id}` for each segment that looks like one.
    pub fn new() -> Self {
        Self::named(|method, uri, _| default_name(method, uri))
    }

    /// Names requests with `name`, which can use a router's matched path from the extensions.
    pub fn named(
        name: impl Fn(&Method, &Uri, &Extensions) -> String + Send + Sync + 'static,
    ) -> Self {
        Self { name: Arc::new(name) }
    }
}

impl Default for ServerLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ServerLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerLayer").finish_non_exhaustive()
    }
}

fn default_name(method: &Method, uri: &Uri) -> String {
    let mut name = format!("{method} ");
    for (at, segment) in uri.path().split('/').enumerate() {
        let digits = segment.bytes().filter(u8::is_ascii_digit).count();
        let is_id = digits > 0 && (digits == segment.len() || digits >= 4 || segment.len() >= 16);
        name.extend([if at > 0 { "/" } else { "" }, if is_id { "{id}" } else { segment }]);
    }
    name
}

impl<S> Layer<S> for ServerLayer {
    type Service = Server<S>;

    fn layer(&self, inner: S) -> Server<S> {
        Server { inner, layer: self.clone() }
    }
}

/// The service of a [`ServerLayer`].
#[derive(Clone, Debug)]
pub struct Server<S> {
    inner: S,
    layer: ServerLayer,
}

impl<S: Service<http::Request<B>>, B> Service<http::Request<B>> for Server<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = InContext<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut call: http::Request<B>) -> Self::Future {
        let name = (self.layer.name)(call.method(), call.uri(), call.extensions());
        let mut headers = call.headers().get_all(HEADER).iter();
        let only = headers.next().filter(|_| headers.next().is_none());
        let request = Request::from_traceparent(only.map_or(&[][..], HeaderValue::as_bytes), name);
        call.extensions_mut().insert(request.handle());
        let entered = request.enter();
        let future = self.inner.call(call);
        drop(entered);
        request.scope(future)
    }
}

/// Makes each outgoing call a step of the current request, and sends its `traceparent`. A call
/// outside any request starts one. A `traceparent` that the call already has is left alone.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ClientLayer;

impl ClientLayer {
    /// Names steps as [`ServerLayer::new`] does, after the word `call`.
    pub fn new() -> Self {
        Self
    }
}

impl<S> Layer<S> for ClientLayer {
    type Service = Client<S>;

    fn layer(&self, inner: S) -> Client<S> {
        Client { inner }
    }
}

/// The service of a [`ClientLayer`].
#[derive(Clone, Debug)]
pub struct Client<S> {
    inner: S,
}

impl<S: Service<http::Request<B>>, B> Service<http::Request<B>> for Client<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = InContext<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut call: http::Request<B>) -> Self::Future {
        let name = format!("call {}", default_name(call.method(), call.uri()));
        let step =
            RequestHandle::current().map_or_else(|| Request::new(&name), |up| up.child(&name));
        if let Ok(header) = HeaderValue::try_from(step.traceparent()) {
            call.headers_mut().entry(HEADER).or_insert(header);
        }
        step.scope(self.inner.call(call))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_and_queries_stay_out_of_names() {
        let name = |uri: &str| default_name(&Method::GET, &uri.parse().unwrap());
        assert_eq!(name("http://localhost/v2/orders/7?token=x"), "GET /v2/orders/{id}");
        assert_eq!(name("/oauth2/3fa85f64-5717-4562-b3fc-2c963f66afa6/"), "GET /oauth2/{id}/");
    }
}
