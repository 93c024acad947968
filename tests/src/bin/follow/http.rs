//! The `tower` layers around `axum`'s router.

use axum::body::Body;
use axum::http::{HeaderMap, Request, Response};
use axum::routing::{any, get};
use axum::{Extension, Router};
use futures_util::{StreamExt, stream};
use sprofile::RequestHandle;
use sprofile::tower::{ClientLayer, ServerLayer};
use sprofile_tests::work::{burn, config, fact, ms, start};
use std::convert::Infallible;
use std::time::Instant;
use tower::{Layer, ServiceExt, service_fn};

fn block_on<F: Future>(future: F) -> F::Output {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(future)
}

fn call(method: &str, path: &str, headers: &[(&str, &str)]) -> Request<Body> {
    let call = Request::builder().method(method).uri(path);
    let call = headers.iter().fold(call, |call, &(name, value)| call.header(name, value));
    call.body(Body::empty()).unwrap()
}

/// Answers with the call's headers, and the request that it is in.
async fn echo(headers: HeaderMap) -> Response<Body> {
    let response = Response::builder().extension(RequestHandle::current().unwrap());
    response.extension(headers).body(Body::empty()).unwrap()
}

fn echoed<B>(response: Result<Response<B>, Infallible>) -> (RequestHandle, HeaderMap) {
    let mut extensions = response.unwrap().into_parts().0.extensions;
    (extensions.remove().unwrap(), extensions.remove().unwrap())
}

fn send(call: Request<Body>) -> (RequestHandle, HeaderMap) {
    let callee =
        service_fn(async |call: Request<Body>| Ok(echo(call.into_parts().0.headers).await));
    echoed(block_on(ClientLayer::new().layer(callee).oneshot(call)))
}

fn serve(call: Request<Body>) -> RequestHandle {
    let app = Router::new()
        .nest("/v2", Router::new().route("/users/{mail}/orders", any(echo)))
        .route("/shop.v20260101.Inventory/{*rest}", any(echo))
        .fallback(echo);
    echoed(block_on(app.layer(ServerLayer::new()).oneshot(call))).0
}

pub fn http_names() {
    let (mail, grpc) =
        ("/v2/users/ann@example.org/orders?k=v", [("content-type", "application/grpc")]);
    let rpc = "/shop.v20260101.Inventory/Get";
    let long = "/example.cloud.platform.v1beta1.FeatureOnlineServingService/ReadValues";
    let cases = [
        (serve(call("GET", mail, &[])), "GET /v2/users/{mail}/orders"),
        (serve(call("POST", "/v2/users/ann/orders", &grpc)), "POST /v2/users/{mail}/orders"),
        (serve(call("GET", "/people/ann", &[])), "GET"),
        (serve(call("ann", "/", &[])), "HTTP"),
        (serve(call("POST", rpc, &grpc)), "POST /shop.v20260101.Inventory/Get"),
        (serve(call("POST", rpc, &[])), "POST /shop.v20260101.Inventory/{*rest}"),
        (serve(call("POST", "/ann@example.org/Get", &grpc)), "POST"),
        (
            serve(call("POST", long, &grpc)),
            "POST ….platform.v1beta1.FeatureOnlineServingService/ReadValues",
        ),
        (send(call("GET", &format!("http://ann.example{mail}"), &[])).0, "call GET"),
        (
            send(call("POST", &format!("/ann{rpc}"), &grpc)).0,
            "call POST /shop.v20260101.Inventory/Get",
        ),
    ];
    for (request, name) in cases {
        assert!(format!("{request:?}").contains(&format!("{name:?}")), "{request:?}: {name}");
    }
}

pub fn http_headers() {
    const W3C: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let (step, sent) = send(call("GET", "/", &[]));
    assert_eq!(Vec::from_iter(sent.keys()), [sprofile::Request::HEADER]);
    let ours = (sprofile::Request::HEADER, sent[sprofile::Request::HEADER].to_str().unwrap());
    let theirs = ("traceparent", W3C);
    assert_eq!(serve(call("GET", "/", &[theirs, ours])).id(), step.id());
    assert_eq!(serve(call("GET", "/", &[theirs, (ours.0, "damaged")])).id(), W3C[3..35]);
    assert_eq!(send(call("GET", "/", &[theirs])).0.id(), W3C[3..35]);

    let request = sprofile::Request::new("proxy");
    let _entered = request.enter();
    let (step, sent) = send(call("GET", "/", &[theirs, ("tracestate", "a=1"), ours]));
    assert_eq!((step.id(), sent.len()), (request.id(), 3));
    assert_eq!([&sent["traceparent"], &sent["tracestate"]], [W3C, "a=1"]);
    assert_eq!(sent[ours.0], step.traceparent());
}

/// The head is ready at once, and the body takes 0.4 s or more. It is kept after it has been read.
pub fn streamed_body() {
    let profiler = start(config(5));
    let report = async |Extension(request): Extension<RequestHandle>| {
        fact("id", request.id());
        Body::from_stream(stream::iter(0..4).then(async |_| {
            tokio::time::sleep(ms(50)).await;
            Ok::<_, Infallible>(format!("{:?}", burn(ms(55))))
        }))
    };
    let app = Router::new().route("/report", get(report)).layer(ServerLayer::new());
    block_on(async {
        let began = Instant::now();
        let response = ClientLayer::new().layer(app).oneshot(call("GET", "/report", &[])).await;
        let mut body = Body::new(response.unwrap().into_body()).into_data_stream();
        while body.next().await.is_some() {}
        fact("most", began.elapsed().as_secs_f64());
        tokio::time::sleep(ms(100)).await;
    });
    profiler.stop().unwrap();
}

/// Each route is called once.
pub fn http_errors() {
    let profiler = start(config(100));
    let reply = |status: u16, grpc: &'static str, body: &'static str| {
        get(async move || {
            let response = Response::builder().status(status).header("grpc-status", grpc);
            response.body(Body::from(body)).unwrap()
        })
    };
    let breaks = async || Body::from_stream(stream::iter([Ok("a"), Err(std::fmt::Error)]));
    let routes = [
        ("/good/200", reply(200, "0", "a")),
        ("/good/404", reply(404, "5", "")),
        ("/bad/empty", reply(500, "0", "")),
        ("/bad/explained", reply(503, "0", "a")),
        ("/bad/grpc", reply(200, "14", "")),
        ("/bad/body", get(breaks)),
    ];
    for (path, route) in routes {
        let app = Router::new().route(path, route).layer(ServerLayer::new());
        let response = block_on(app.oneshot(call("GET", path, &[]))).unwrap();
        block_on(response.into_body().into_data_stream().count());
    }
    profiler.stop().unwrap();
}
