//! What an `axum` service pays, in CPU time and in bytes of log. It is a program of its own since it
//! replaces the allocator. It takes `cpu`, or `size` and perhaps the seconds to measure for.

use axum::{Router, body::Body, extract::Path, http::Request, routing::get};
use sprofile_tests::work::{fact, ms, spawn, thread_cpu};
use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use tokio::time::sleep;
use tower::ServiceExt;
use tracing::instrument;
use tracing_subscriber::prelude::*;

static IS_PROFILED: AtomicBool = AtomicBool::new(false);
static PROFILED: sprofile::Allocator = sprofile::Allocator::system();

struct Either;
#[global_allocator]
static ALLOCATOR: Either = Either;

// SAFETY: both allocators take their blocks from the system's, and either can free the other's.
unsafe impl GlobalAlloc for Either {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's.
        unsafe {
            if IS_PROFILED.load(Relaxed) { PROFILED.alloc(layout) } else { System.alloc(layout) }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's.
        unsafe {
            match IS_PROFILED.load(Relaxed) {
                true => PROFILED.dealloc(block, layout),
                false => System.dealloc(block, layout),
            }
        }
    }
}

#[instrument]
async fn query(length: u64) {
    match length {
        0 => tokio::task::yield_now().await,
        _ => sleep(ms(fastrand::u64(..=2 * length))).await,
    }
}

async fn order(Path(length): Path<u64>) -> String {
    query(length).await;
    let lines = (0..10).map(|n| serde_json::json!({ "sku": n, "price": 1.5 }));
    lines.collect::<serde_json::Value>().to_string()
}

async fn price(Path(length): Path<u64>) {
    query(length / 2).await;
    query(length / 2).await;
}

fn routes() -> Router {
    Router::new().route("/orders/{id}", get(order)).route("/prices/{id}", get(price))
}

/// All that the docs suggest, at the default interval.
fn set_up() -> (sprofile::Profiler, Router) {
    IS_PROFILED.store(true, Relaxed);
    tracing_subscriber::registry().with(sprofile::tracing::layer()).init();
    (sprofile::Config::new().start(), routes().layer(sprofile::tower::ServerLayer::new()))
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

/// Serves 32 connections as fast as it can, and gives the CPU time of a request in the quickest round.
fn saturate(setup: &str, rounds: u32) {
    const CONNECTIONS: u32 = 32;
    const EACH: u32 = 20;
    let (profiler, app) = match setup {
        "whole" => Some(set_up()).map(|(profiler, app)| (Some(profiler), app)).unwrap(),
        "bare" => (None, routes()),
        _ => {
            tracing_subscriber::registry().init();
            (None, routes().layer(tower::layer::util::Identity::new()))
        }
    };
    let runtime = runtime();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(axum::serve(listener, app).into_future());
    let (finished, mut round_ends) = tokio::sync::mpsc::unbounded_channel();
    spawn("client", move || {
        let connect = |_| std::net::TcpStream::connect(address).unwrap();
        let mut sockets = Vec::from_iter((0..CONNECTIONS).map(connect));
        for round in 1..=rounds * EACH {
            for socket in &mut sockets {
                socket.write_all(b"GET /orders/0 HTTP/1.1\r\nhost: shop\r\n\r\n").unwrap();
            }
            for socket in &mut sockets {
                let mut reply = [0; 1024];
                let length = socket.read(&mut reply).unwrap();
                assert!(reply[..length].ends_with(b"]"));
            }
            (round % EACH == 0).then(|| finished.send(()).unwrap());
        }
    });
    let (mut before, mut quickest) = (thread_cpu(), Duration::MAX);
    while runtime.block_on(round_ends.recv()).is_some() {
        let now = thread_cpu();
        quickest = quickest.min(now - std::mem::replace(&mut before, now));
    }
    fact("ns", quickest.as_nanos() / u128::from(CONNECTIONS * EACH));
    let own = profiler.map(|it| it.flush().map(|()| it.stats().cpu_time).unwrap());
    fact("own ns", own.unwrap_or_default().as_nanos() / u128::from(CONNECTIONS * EACH * rounds));
}

/// Keeps requests of a mean length in flight, and measures once the first allowance is spent.
fn serve(in_flight: u64, length: u64, seconds: u64) {
    let (profiler, app) = set_up();
    runtime().block_on(async {
        for _ in 0..in_flight {
            let app = app.clone();
            tokio::spawn(async move {
                loop {
                    let route = if fastrand::bool() { "orders" } else { "prices" };
                    let call = Request::get(format!("/{route}/{length}")).body(Body::empty());
                    app.clone().oneshot(call.unwrap()).await.unwrap();
                }
            });
        }
        sleep(Duration::from_secs(seconds.min(240))).await;
        let first = profiler.stats();
        sleep(Duration::from_secs(seconds)).await;
        let last = profiler.stats();
        let bytes = (last.bytes_written - first.bytes_written) as f64;
        fact("mb a day", bytes / seconds as f64 * 86_400.0 / 1e6);
        fact("percent", (last.cpu_time - first.cpu_time).as_secs_f64() / seconds as f64 * 100.0);
        assert_eq!(last.interval, first.interval);
    });
}

/// Starts this program again. The closure waits for it, and gives its two figures.
fn child(arguments: &[&str]) -> impl FnOnce() -> [f64; 2] + use<> {
    let (dir, mut command) =
        (tempfile::tempdir().unwrap(), Command::new(std::env::current_exe().unwrap()));
    let child = command.args(arguments).current_dir(&dir).stdout(Stdio::piped()).spawn().unwrap();
    move || {
        let (text, _dir) =
            (String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap(), dir);
        let mut figures = text.lines().map(|line| line.rsplit(['=', ' ']).next().unwrap().parse());
        [(); 2].map(|()| figures.next().unwrap().unwrap())
    }
}

fn cpu() {
    let mut quickest = [[f64::MAX; 2]; 3];
    // They take turns, so that a change in the machine's speed affects them alike.
    for _ in 0..5 {
        for (setup, best) in ["bare", "empty", "whole"].into_iter().zip(&mut quickest) {
            let found = child(&["saturate", setup, "400"])();
            *best = [0, 1].map(|at| best[at].min(found[at]));
        }
    }
    let [bare, empty, whole] = quickest.map(|[host, own]| host + own);
    println!("| A request, bare; with an empty layer and subscriber | {bare} ns; {empty} ns | |");
    let [over_bare, over_empty] = [bare, empty].map(|base| 100.0 * (whole / base - 1.0));
    println!("| With the whole set-up | {whole} ns: {over_bare:.1}%; {over_empty:.1}% more | 1% |");
}

/// By default it measures for one epoch, so that its definitions count once.
fn size(seconds: &str) {
    let loads = [("4", "24", 30), ("1000", "200", 100), ("100000", "20000", 100)];
    let children =
        loads.map(|(in_flight, length, _)| child(&["serve", in_flight, length, seconds]));
    for ((in_flight, length, most), child) in loads.into_iter().zip(children) {
        let [day, percent] = child();
        let result = format!("{day:.1} MB a day; {percent:.3}% of a core");
        println!("| {in_flight} requests of {length} ms in flight | {result} | {most} MB |");
    }
}

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let number = |text: &str| text.parse::<u64>().unwrap();
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["cpu"] => cpu(),
        ["size"] => size("900"),
        ["size", seconds] => size(seconds),
        ["saturate", setup, rounds] => saturate(setup, number(rounds) as u32),
        ["serve", in_flight, length, seconds] => {
            serve(number(in_flight), number(length), number(seconds))
        }
        _ => panic!("choose cpu or size"),
    }
}
