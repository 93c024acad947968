//! Serves requests on smol for 5 s. With `faulty`, each kind of request has a problem.

use smol::Timer;
use smol::channel::{Receiver, Sender, unbounded};
use smol::lock::{Semaphore, SemaphoreGuard};
use std::time::Duration;
use tokio::sync::oneshot;
use tracing::instrument;
use tracing_subscriber::prelude::*;

type Reply = oneshot::Sender<()>;

async fn sleep(milliseconds: u64) {
    Timer::after(Duration::from_millis(milliseconds)).await;
}

#[instrument]
async fn quote_shipping(is_faulty: bool) {
    sleep(if is_faulty { 400 } else { 5 }).await;
}

#[instrument(skip_all)]
async fn connection(pool: &Semaphore) -> SemaphoreGuard<'_> {
    pool.acquire().await
}

#[instrument]
async fn render_invoice(is_faulty: bool) {
    if is_faulty {
        std::thread::sleep(Duration::from_millis(60));
    }
}

#[instrument(skip_all)]
async fn ask_stock(inbox: &Sender<Reply>) {
    let (reply, answer) = oneshot::channel();
    inbox.send(reply).await.unwrap();
    answer.await.unwrap();
}

#[instrument(skip_all)]
async fn stock_actor(messages: Receiver<Reply>, own: Option<Sender<Reply>>) {
    for served in 0.. {
        let reply = messages.recv().await.unwrap();
        if let (5, Some(inbox)) = (served, &own) {
            ask_stock(inbox).await;
        }
        reply.send(()).unwrap();
    }
}

/// Each of `customers` makes one request after another.
fn load<F: Future<Output = ()> + Send + 'static>(
    (name, customers, rest_ms): (&'static str, u32, u64),
    handle: impl Fn() -> F + Copy + Send + 'static,
) {
    for _ in 0..customers {
        let customer = async move {
            loop {
                sprofile::Request::new(name).scope(handle()).await;
                sleep(rest_ms).await;
            }
        };
        smol::spawn(customer).detach();
    }
}

fn main() {
    let is_faulty = std::env::args().any(|argument| argument == "faulty");
    sprofile::start(Duration::from_millis(20));
    tracing_subscriber::registry().with(sprofile::tracing::layer()).init();

    let pool = &*Box::leak(Box::new(Semaphore::new(if is_faulty { 1 } else { 16 })));
    let (inbox, messages) = unbounded();
    smol::spawn(stock_actor(messages, is_faulty.then(|| inbox.clone()))).detach();
    let inbox = &*Box::leak(Box::new(inbox));
    load(("Checkout", 3, 30), move || async move {
        sleep(5).await;
        quote_shipping(is_faulty).await;
    });
    load(("Search", 6, 10), move || async move {
        let _connection = connection(pool).await;
        sleep(25).await;
    });
    load(("Invoice", 1, 330), move || render_invoice(is_faulty));
    load(("Stock", 4, 300), move || ask_stock(inbox));
    smol::block_on(sleep(5000));
}
