//! A gRPC service that calls itself for 5 s. With `faulty`, each of its methods has a problem.

use std::time::Duration;
use store_client::StoreClient;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::sleep;
use tonic::transport::{Server, server::TcpIncoming};
use tonic::{Request, Response, Status};
use tracing::instrument;
use tracing_subscriber::prelude::*;

type Empty = ();
include!(concat!(env!("OUT_DIR"), "/shop.Store.rs"));

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

struct Store {
    is_faulty: bool,
    pool: Semaphore,
}

#[instrument]
async fn load_cart() {
    sleep(ms(5)).await;
}

#[instrument]
async fn quote_shipping(is_faulty: bool) {
    sleep(ms(if is_faulty { 400 } else { 5 })).await;
}

#[instrument(skip_all)]
async fn connection(pool: &Semaphore) -> SemaphorePermit<'_> {
    pool.acquire().await.unwrap()
}

#[instrument]
async fn render_invoice(is_faulty: bool) {
    if is_faulty {
        std::thread::sleep(ms(100));
    }
}

#[tonic::async_trait]
impl store_server::Store for Store {
    async fn checkout(&self, _: Request<()>) -> Result<Response<()>, Status> {
        load_cart().await;
        quote_shipping(self.is_faulty).await;
        Ok(().into())
    }

    async fn search(&self, _: Request<()>) -> Result<Response<()>, Status> {
        let _connection = connection(&self.pool).await;
        sleep(ms(25)).await;
        Ok(().into())
    }

    async fn invoice(&self, _: Request<()>) -> Result<Response<()>, Status> {
        render_invoice(self.is_faulty).await;
        Ok(().into())
    }
}

async fn keep_calling(url: String, customer: u32) -> Result<(), Status> {
    let mut client = StoreClient::connect(url).await.unwrap();
    loop {
        let (_, rest_ms) = match customer {
            0 => (client.invoice(()).await?, 230),
            1..4 => (client.checkout(()).await?, 30),
            _ => (client.search(()).await?, 10),
        };
        sleep(ms(rest_ms)).await;
    }
}

fn main() {
    let is_faulty = std::env::args().any(|argument| argument == "faulty");
    sprofile::start(ms(20));
    tracing_subscriber::registry().with(sprofile::tracing::layer()).init();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(2).enable_all().build().unwrap().block_on(async {
        let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let url = format!("http://{}", incoming.local_addr().unwrap());
        let store = Store { is_faulty, pool: Semaphore::new(if is_faulty { 1 } else { 16 }) };
        let mut server = Server::builder().layer(sprofile::tower::ServerLayer::new());
        let server = server.add_service(store_server::StoreServer::new(store));
        tokio::spawn(server.serve_with_incoming(incoming.with_nodelay(Some(true))));
        for customer in 0..10 {
            tokio::spawn(keep_calling(url.clone(), customer));
        }
        sleep(ms(5000)).await;
        std::process::exit(0);
    })
}
