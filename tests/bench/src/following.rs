//! What following work costs the host: a poll, a request and a lock, with the profiler running.

use crate::hot_paths::quickest;
use crate::row;
use sprofile::Request;
use sprofile_tests::work::config;
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

fn cost(call: impl FnMut()) -> f64 {
    quickest(50, 200_000, || {}, call)
}

struct Executor;

impl Wake for Executor {
    fn wake(self: Arc<Self>) {}
}

fn poll_cost(future: impl Future<Output = ()>) -> f64 {
    let waker = Waker::from(Arc::new(Executor));
    let mut future: Pin<&mut dyn Future<Output = ()>> = pin!(future);
    cost(|| assert!(black_box(future.as_mut()).poll(&mut Context::from_waker(&waker)).is_pending()))
}

pub fn following() {
    let dir = tempfile::tempdir().unwrap();
    let profiler = config(100).dir(dir.path()).try_start().unwrap();
    let (text, never) =
        ("/data/2026/orders-17.csv", || std::future::poll_fn(|_| black_box(Poll::Pending)));
    let bare = poll_cost(never());
    let in_context = poll_cost(sprofile::with_ctx!(file = text; never())) - bare;
    let in_request = poll_cost(Request::new("GET /orders/{id}").scope(never())) - bare;
    let result = format!("{in_context:.1} ns; in a request {in_request:.1} ns");
    row("Added to a poll by `with_ctx!`", result, "10 ns", in_context.max(in_request) <= 10.0);

    let registers = || {
        let mut stored = None;
        std::future::poll_fn(move |cx| {
            stored.take();
            *black_box(&mut stored) = Some(cx.waker().clone());
            Poll::Pending
        })
    };
    let added = poll_cost(sprofile::with_ctx!(file = text; registers())) - poll_cost(registers());
    row("Added to a poll that registers its waker", format!("{added:.1} ns"), "none", true);

    let waker = Waker::from(Arc::new(Executor));
    let once = cost(|| {
        let future = pin!(sprofile::with_ctx!(file = black_box(text); async {}));
        assert!(future.poll(&mut Context::from_waker(&waker)).is_ready());
    });
    row("Wrapping a future, its first poll and its drop", format!("{once:.0} ns"), "none", true);

    let request = cost(|| drop(Request::new(black_box("GET /orders/{id}")).enter()));
    row(
        "A request: create, enter, leave, end and count",
        format!("{request:.1} ns"),
        "60 ns",
        request <= 60.0,
    );

    macro_rules! compare {
        ($what:literal, $lock:ident, $method:ident) => {
            let (ours, theirs) = (sprofile::sync::$lock::new(0u64), parking_lot::$lock::new(0u64));
            let ours = cost(|| _ = black_box(*black_box(&ours).$method()));
            let theirs = cost(|| _ = black_box(*black_box(&theirs).$method()));
            let result = format!("{ours:.1} ns; `parking_lot` {theirs:.1} ns");
            row($what, result, "within 2 ns", ours <= theirs + 2.0);
        };
    }
    compare!("Uncontended `Mutex::lock`", Mutex, lock);
    compare!("Uncontended `RwLock::read`", RwLock, read);
    compare!("Uncontended `RwLock::write`", RwLock, write);
    let (ours, theirs) = (sprofile::sync::Condvar::new(), parking_lot::Condvar::new());
    let ours = cost(|| _ = black_box(&ours).notify_one());
    let theirs = cost(|| _ = black_box(&theirs).notify_one());
    let result = format!("{ours:.1} ns; `parking_lot` {theirs:.1} ns");
    row("`Condvar::notify_one`, no waiter", result, "within 2 ns", ours <= theirs + 2.0);
    profiler.stop().unwrap();
}
