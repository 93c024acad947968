//! The front service: asks the stock service for each order's price.

use axum::body::Body;
use axum::extract::Path;
use axum::http::{Request, StatusCode};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Extension, Router};
use sprofile::RequestHandle;
use tower::{Layer, ServiceExt};

pub fn routes(stock: &str) -> Router {
    // A client has no router to tell it which parts of a path are safe to log.
    let layer = sprofile::tower::ClientLayer::named(|_, _, _| "call GET /prices/{id}".into());
    let (stock, client) = (stock.to_owned(), layer.layer(crate::client()));
    let order = async move |Path(id): Path<u32>, Extension(request): Extension<RequestHandle>| {
        let price = sprofile::with_ctx!(order = id; async {
            let call = Request::get(format!("http://{stock}/prices/{id}")).body(Body::empty())?;
            let response = client.oneshot(call).await?;
            crate::Result::Ok(axum::body::to_bytes(Body::new(response.into_body()), 1024).await?)
        });
        match price.await {
            Ok(price) => ([("x-request-id", request.id())], price).into_response(),
            Err(error) => (StatusCode::BAD_GATEWAY, error.to_string()).into_response(),
        }
    };
    Router::new().route("/orders/{id}", get(order))
}
