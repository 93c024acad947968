//! The store. Each of its three endpoints is slow for a different reason.
//!
//! Sleeps stand in for a database and for a converter.

use crate::Result;
use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Path, State};
use axum::http::{Request, StatusCode};
use axum::routing::get;
use sprofile::tower::ClientLayer;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::sleep;
use tower::{Layer, ServiceExt};
use tracing::instrument;

struct Store {
    carrier: String,
    client: crate::Client,
    /// The connections to the search index. One is too few.
    index: Semaphore,
}

pub fn routes(carrier: &str) -> Router {
    let store =
        Store { carrier: carrier.into(), client: crate::client(), index: Semaphore::new(1) };
    Router::new()
        .route("/checkout/{id}", get(checkout))
        .route("/search", get(search))
        .route("/invoices/{id}", get(invoice))
        .with_state(Arc::new(store))
}

/// One of its three awaits takes nearly all the time.
async fn checkout(
    Path(order): Path<u32>,
    State(store): State<Arc<Store>>,
) -> std::result::Result<Bytes, StatusCode> {
    load_cart().await;
    let quote = quote_shipping(&store, order).await.or(Err(StatusCode::BAD_GATEWAY))?;
    save_order().await;
    Ok(quote)
}

#[instrument]
async fn load_cart() {
    sleep(Duration::from_millis(10)).await;
}

#[instrument(skip(store))]
async fn quote_shipping(store: &Store, order: u32) -> Result<Bytes> {
    // The layer links this request to the carrier's. A client has no router to name the call.
    let layer = ClientLayer::named(|_, _, _| "call GET /rates/{id}".into());
    let call = Request::get(format!("http://{}/rates/{order}", store.carrier));
    let response = layer.layer(store.client.clone()).oneshot(call.body(Body::empty())?).await?;
    Ok(to_bytes(Body::new(response.into_body()), 1024).await?)
}

#[instrument]
async fn save_order() {
    sleep(Duration::from_millis(20)).await;
}

/// Its query is quick, but it waits for a connection first.
async fn search(State(store): State<Arc<Store>>) {
    let _connection = connection(&store.index).await;
    run_query().await;
}

#[instrument(skip_all)]
async fn connection(pool: &Semaphore) -> SemaphorePermit<'_> {
    pool.acquire().await.expect("the pool is never closed")
}

#[instrument]
async fn run_query() {
    sleep(Duration::from_millis(25)).await;
}

/// It calls blocking code, and so keeps a worker from every other request.
async fn invoice() {
    render_pdf().await;
}

#[instrument]
async fn render_pdf() {
    std::thread::sleep(Duration::from_millis(120));
}
