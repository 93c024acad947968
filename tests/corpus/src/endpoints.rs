//! The endpoints of an `axum` service. Each has one problem if `is_faulty`, and else its usual cure.
//!
//! They are written as anyone would write them, so the compiler inlines what it likes.

use crate::parts::{ms, spawn};
use axum::Router;
use axum::extract::State;
use axum::routing::get;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};
use tokio::time::sleep;
use tracing::instrument;

/// The routes, and the path that is called with the milliseconds between calls.
pub type Endpoint = (Router, &'static str, u64);

pub fn checkout(is_faulty: bool) -> Endpoint {
    #[instrument]
    async fn load_cart() {
        sleep(ms(4)).await;
    }
    #[instrument]
    async fn quote_shipping(delay_ms: u64) {
        sleep(ms(delay_ms)).await;
    }
    #[instrument]
    async fn save_order() {
        sleep(ms(6)).await;
    }
    let handler = async move || {
        load_cart().await;
        quote_shipping(if is_faulty { 400 } else { 8 }).await;
        save_order().await;
    };
    (Router::new().route("/checkout", get(handler)), "/checkout", 170)
}

pub fn invoice(is_faulty: bool) -> Endpoint {
    fn run_converter() {
        std::thread::sleep(ms(80));
    }
    #[instrument]
    async fn render_invoice(is_faulty: bool) {
        match is_faulty {
            true => run_converter(),
            false => tokio::task::spawn_blocking(run_converter).await.unwrap(),
        }
    }
    (Router::new().route("/invoice", get(move || render_invoice(is_faulty))), "/invoice", 310)
}

pub fn search(is_faulty: bool) -> Endpoint {
    #[instrument(skip_all)]
    async fn connection(pool: &Semaphore) -> tokio::sync::SemaphorePermit<'_> {
        pool.acquire().await.unwrap()
    }
    #[instrument]
    async fn run_query() {
        sleep(ms(90)).await;
    }
    async fn handler(State(pool): State<Arc<Semaphore>>) {
        let _connection = connection(&pool).await;
        run_query().await;
    }
    let pool = Arc::new(Semaphore::new(if is_faulty { 1 } else { 16 }));
    (Router::new().route("/search", get(handler)).with_state(pool), "/search", 70)
}

pub fn stock(is_faulty: bool) -> Endpoint {
    type Inbox = mpsc::Sender<oneshot::Sender<u32>>;
    #[instrument(skip_all)]
    async fn ask_stock(State(inbox): State<Inbox>) -> String {
        let (reply, answer) = oneshot::channel();
        inbox.send(reply).await.unwrap();
        answer.await.unwrap().to_string()
    }
    #[instrument(skip_all)]
    async fn restock(own_inbox: Option<Inbox>) {
        match own_inbox {
            Some(inbox) => drop(ask_stock(State(inbox)).await),
            None => sleep(ms(2)).await,
        }
    }
    #[instrument(skip_all)]
    async fn stock_actor(mut messages: mpsc::Receiver<oneshot::Sender<u32>>, own: Option<Inbox>) {
        let mut left = 3;
        while let Some(reply) = messages.recv().await {
            if left == 0 {
                restock(own.clone()).await;
                left = 3;
            }
            left -= 1;
            let _ = reply.send(left);
        }
    }
    let (inbox, messages) = mpsc::channel(16);
    tokio::spawn(stock_actor(messages, is_faulty.then(|| inbox.clone())));
    (Router::new().route("/stock", get(ask_stock)).with_state(inbox), "/stock", 150)
}

pub fn thumbnail(is_faulty: bool) -> Endpoint {
    static CACHE: Mutex<VecDeque<Vec<u8>>> = Mutex::new(VecDeque::new());
    #[instrument]
    async fn cache_thumbnail(most: usize) {
        let mut cache = CACHE.lock().unwrap();
        cache.push_front(vec![1; 500_000]);
        cache.truncate(most);
    }
    let handler = move || cache_thumbnail(if is_faulty { usize::MAX } else { 3 });
    (Router::new().route("/thumbnail", get(handler)), "/thumbnail", 110)
}

pub fn prices(is_faulty: bool) -> Endpoint {
    static PRICES: Mutex<u64> = Mutex::new(0);
    #[inline(never)]
    fn reload_prices(is_faulty: bool) {
        let held = is_faulty.then(|| PRICES.lock().unwrap());
        std::thread::sleep(ms(250));
        *held.unwrap_or_else(|| PRICES.lock().unwrap()) += 1;
    }
    #[instrument]
    async fn look_up_price() -> String {
        PRICES.lock().unwrap().to_string()
    }
    spawn("reloader", move || {
        loop {
            reload_prices(is_faulty);
            std::thread::sleep(ms(430));
        }
    });
    (Router::new().route("/prices", get(look_up_price)), "/prices", 130)
}

/// What waits for long in any healthy service: a long poll, a ticker and a shutdown signal.
pub fn background() -> Endpoint {
    #[instrument]
    async fn flush_metrics() {
        let mut ticks = tokio::time::interval(ms(60_000));
        loop {
            ticks.tick().await;
        }
    }
    #[instrument(skip_all)]
    async fn until_shutdown(signal: oneshot::Receiver<()>) {
        let _ = signal.await;
    }
    #[instrument]
    async fn next_event() {
        static EVENTS: Notify = Notify::const_new();
        let _ = tokio::time::timeout(ms(2500), EVENTS.notified()).await;
    }
    let (shut_down, signal) = oneshot::channel();
    std::mem::forget(shut_down);
    tokio::spawn(flush_metrics());
    tokio::spawn(until_shutdown(signal));
    (Router::new().route("/events", get(next_event)), "/events", 700)
}
