//! The carrier, which the store asks for the price of shipping.

use axum::Router;
use axum::routing::get;
use std::time::Duration;
use tracing::instrument;

pub fn routes() -> Router {
    Router::new().route("/rates/{id}", get(rates))
}

async fn rates() -> String {
    ask_depots().await.to_string()
}

#[instrument]
async fn ask_depots() -> u32 {
    tokio::time::sleep(Duration::from_millis(300)).await;
    495
}
