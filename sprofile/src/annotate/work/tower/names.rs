//! Names for HTTP calls. By default they hold only text from a program's source, never from a user.

use crate::model::request::NAME_BYTES;
use axum::extract::MatchedPath;
use http::{Extensions, HeaderName, Method, Request, Uri, header};
use std::fmt;
use std::sync::Arc;

type Custom = dyn Fn(&Method, &Uri, &Extensions) -> String + Send + Sync;

#[derive(Clone, Default)]
pub(super) struct Namer(Option<Arc<Custom>>);

impl Namer {
    pub fn custom(
        name: impl Fn(&Method, &Uri, &Extensions) -> String + Send + Sync + 'static,
    ) -> Self {
        Self(Some(Arc::new(name)))
    }

    pub fn served<B>(&self, call: &Request<B>) -> String {
        let route = call.extensions().get::<MatchedPath>().map(MatchedPath::as_str);
        // A gRPC server routes each service with one wildcard.
        let exact = route.filter(|route| !(route.contains('*') && route.contains("{*")));
        self.name("", call, exact.or_else(|| rpc_path(call)).or(route))
    }

    /// A forwarded call's extensions hold our own route, not the callee's.
    pub fn sent<B>(&self, call: &Request<B>) -> String {
        self.name("call ", call, rpc_path(call))
    }

    fn name<B>(&self, prefix: &str, call: &Request<B>, path: Option<&str>) -> String {
        if let Some(custom) = &self.0 {
            return custom(call.method(), call.uri(), call.extensions());
        }
        let method = known_method(call.method());
        let Some(path) = path else { return [prefix, method].concat() };
        let room = NAME_BYTES - prefix.len() - method.len() - 1;
        if path.len() <= room {
            let mut name = String::with_capacity(NAME_BYTES);
            name.extend([prefix, method, " ", path]);
            return name;
        }
        // Long paths differ at their ends.
        let end = (path.len() + "…".len() - room..).find_map(|from| path.get(from..));
        [prefix, method, " …", end.unwrap_or_default()].concat()
    }
}

impl fmt::Debug for Namer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "custom" } else { "default" })
    }
}

/// A caller can send any word as a method.
fn known_method(method: &Method) -> &'static str {
    let known = ["GET", "POST", "PUT", "DELETE", "PATCH", "HEAD", "OPTIONS", "CONNECT", "TRACE"];
    known.into_iter().find(|known| method == known).unwrap_or("HTTP")
}

/// The `/package.Service/Method` of a gRPC, gRPC-Web or Connect call.
fn rpc_path<B>(call: &Request<B>) -> Option<&str> {
    static CONNECT: HeaderName = HeaderName::from_static("connect-protocol-version");
    let kind = call.headers().get(header::CONTENT_TYPE);
    let is_rpc = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
        || call.headers().contains_key(&CONNECT);
    let is_identifier = |word: &str| {
        word.starts_with(|first: char| !first.is_ascii_digit())
            && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    let path = Some(call.uri().path()).filter(|_| is_rpc)?;
    let (rest, method) = path.rsplit_once('/')?;
    let (prefix, service) = rest.rsplit_once('/')?;
    (is_identifier(method) && service.split('.').all(is_identifier)).then(|| &path[prefix.len()..])
}
