//! The stock service: a pool of workers prices orders, and they share one inventory.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Router};
use sprofile::RequestHandle;
use sprofile::sync::{Condvar, Mutex};
use std::collections::VecDeque;
use std::hint::black_box;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};
use tokio::sync::oneshot;

/// The order that is slow to price, and that makes the index stale.
pub const BUNDLE: u32 = 90;

struct Job {
    order: u32,
    request: RequestHandle,
    reply: oneshot::Sender<u64>,
}

static JOBS: Mutex<VecDeque<Job>> = Mutex::new(VecDeque::new());
static JOB_ADDED: Condvar = Condvar::new();
static INVENTORY: Mutex<u64> = Mutex::new(1_000_000);

pub fn routes() -> Router {
    for number in 0..3 {
        spawn(format!("worker-{number}"), work);
    }
    Router::new().route("/prices/{id}", get(price))
}

fn spawn(name: String, body: impl FnOnce() + Send + 'static) {
    thread::Builder::new().name(name).spawn(body).expect("a thread starts");
}

async fn price(
    Path(order): Path<u32>,
    Extension(request): Extension<RequestHandle>,
) -> Result<String, StatusCode> {
    let (reply, answer) = oneshot::channel();
    JOBS.lock().push_back(Job { order, request, reply });
    JOB_ADDED.notify_one();
    answer.await.map(|price| price.to_string()).or(Err(StatusCode::INTERNAL_SERVER_ERROR))
}

fn work() {
    loop {
        let mut jobs = JOBS.lock();
        JOB_ADDED.wait_while(&mut jobs, |jobs| jobs.is_empty());
        let Some(Job { order, request, reply }) = jobs.pop_front() else { continue };
        drop(jobs);

        let price = {
            let step = request.child("price");
            let (_entered, _c) = (step.enter(), sprofile::ctx!(order = order));
            let price = if order == BUNDLE { price_bundle() } else { compute(1) };
            reserve();
            price
        };
        let _ = reply.send(price);
    }
}

#[inline(never)]
fn price_bundle() -> u64 {
    let price = compute(400);
    let (started, has_started) = mpsc::channel();
    spawn("indexer".into(), move || rebuild_index(&started));
    let _ = has_started.recv();
    price
}

#[inline(never)]
fn reserve() {
    let mut stock = INVENTORY.lock();
    *stock -= 1 + compute(1) % 2;
}

/// The mistake: it holds the inventory throughout.
#[inline(never)]
fn rebuild_index(started: &mpsc::Sender<()>) {
    let _c = sprofile::ctx!(index = "by-sku");
    let stock = INVENTORY.lock();
    let _ = started.send(());
    black_box(*stock ^ compute(400));
}

/// Stands in for real work.
#[inline(always)]
fn compute(milliseconds: u64) -> u64 {
    let (end, mut value) = (Instant::now() + Duration::from_millis(milliseconds), 1u64);
    while Instant::now() < end {
        let mut round = 0;
        while round < 10_000 {
            (value, round) = (black_box(value % 9973 * 31 + 7), round + 1);
        }
    }
    value
}
