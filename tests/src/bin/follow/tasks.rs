use sprofile::{Contexts, ctx, inherit, inherit_fn, with_ctx};
use sprofile_tests::work::{burn, config, fact, ms, start};
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use tokio::runtime::Builder;
use tokio::task::yield_now;
use tracing::{Instrument, info_span};
use tracing_subscriber::layer::SubscriberExt;

/// Each digit's function calls the next digit's, so that a stack spells its task's number.
macro_rules! digits {
    ($($name:ident)*) => {
        const DIGITS: [fn(&[usize]) -> Duration; 10] = [$($name),*];
        $(#[inline(never)]
        fn $name(rest: &[usize]) -> Duration {
            let used = match rest.split_first() {
                Some((&digit, rest)) => DIGITS[digit](rest),
                None => burn(Duration::from_micros(250)),
            };
            // Keeps the ten from being merged, and the call from being a jump.
            std::hint::black_box((used, stringify!($name))).0
        })*
    };
}
digits!(digit0 digit1 digit2 digit3 digit4 digit5 digit6 digit7 digit8 digit9);

pub fn interleaved() {
    let runtime = match std::env::args().nth(2).as_deref() {
        Some("multi") => Builder::new_multi_thread().worker_threads(4).build(),
        _ => Builder::new_current_thread().build(),
    };
    let runtime = runtime.unwrap();
    start(config(1));
    let tasks = (0..1000).map(|n| {
        runtime.spawn(with_ctx!(task = n; async move {
            let mut used = Duration::ZERO;
            for _ in 0..6 {
                used += DIGITS[n / 100](&[n / 10 % 10, n % 10]);
                yield_now().await;
            }
            used
        }))
    });
    for task in Vec::from_iter(tasks) {
        fact("cpu", runtime.block_on(task).unwrap().as_secs_f64());
    }
}

/// Each step takes a snapshot, in which the thread's innermost context is the step's name.
pub fn inheritance() {
    let profiler = start(config(100));
    let look = move |step: &str| {
        let _c = ctx!(step = step);
        profiler.snapshot().unwrap();
    };
    let look: &(dyn Fn(&str) + Sync) = Box::leak(Box::new(look));
    let runtime = Builder::new_current_thread().build().unwrap();
    let pool = rayon_core::ThreadPoolBuilder::new().num_threads(1).build().unwrap();

    let job = ctx!("job");
    std::thread::spawn(inherit_fn(|| look("thread"))).join().unwrap();
    let contexts = Contexts::current();
    pool.install(|| {
        let _c = ctx!("thief");
        rayon_core::join(|| contexts.run(|| look("rayon")), || look("after rayon"));
    });
    runtime.block_on(with_ctx!("a {}", 1; async {
        with_ctx!("b"; async { look("nested") }).await;
        tokio::spawn(inherit(async { look("spawn") })).await.unwrap();
        tokio::spawn(with_ctx!("fresh"; async { look("not inherited") })).await.unwrap();
        tokio::task::spawn_blocking(inherit_fn(|| look("blocking"))).await.unwrap();
    }));
    drop(job);

    let cx = &mut Context::from_waker(Waker::noop());
    let mut holder = pin!(with_ctx!("holder"; async {
        let guard = ctx!("held");
        yield_now().await;
        look("resumed");
        drop(guard);
        look("released");
    }));
    let mut other = pin!(with_ctx!("other"; async { look("other task") }));
    assert!(holder.as_mut().poll(cx).is_pending());
    look("between");
    let leaked = ctx!("leaked by an unwrapped task");
    assert!(other.as_mut().poll(cx).is_ready() && holder.as_mut().poll(cx).is_ready());
    drop(leaked);

    let mut cancelled = Box::pin(with_ctx!("cancelled"; async {
        let _c = ctx!("held");
        yield_now().await;
    }));
    assert!(cancelled.as_mut().poll(cx).is_pending());
    let _c = ctx!("own");
    drop(cancelled);
    let panics =
        || runtime.block_on(with_ctx!("x"; async { std::panic::resume_unwind(Box::new(())) }));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(panics)).is_err());
    look("unwound");
}

/// One task awaits a message, which then sits unread while another task hogs the only thread.
pub fn pending() {
    let profiler = start(config(5));
    Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
        let (send, receive) = tokio::sync::oneshot::channel();
        let victim = tokio::spawn(with_ctx!("outer"; with_ctx!("victim"; receive)));
        tokio::spawn(with_ctx!("for ever"; std::future::pending::<()>()));
        yield_now().await;
        let began = Instant::now();
        tokio::time::sleep(ms(900)).await;
        fact("awaiting", began.elapsed().as_secs_f64());
        let woken = Instant::now();
        send.send(()).unwrap();
        std::thread::sleep(ms(600));
        victim.await.unwrap().unwrap();
        fact("queued", woken.elapsed().as_secs_f64());
        tokio::time::sleep(ms(300)).await;
        profiler.stop().unwrap();
        fact("life", began.elapsed().as_secs_f64());
    });
}

pub fn spans() {
    let profiler = start(config(100));
    let layer = sprofile::tracing::layer().fields(["tenant", "step"]);
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer)).unwrap();
    let look = |step: &str| {
        let span = info_span!("look", step = tracing::field::Empty).entered();
        span.record("step", step);
        profiler.snapshot().unwrap();
    };
    let outer = info_span!("handle", tenant = "acme", password = "secret").entered();
    tracing::debug_span!("below the level").in_scope(|| look("entered"));
    let query = info_span!("query", tenant = 7);
    query.in_scope(|| query.in_scope(|| look("twice")));
    drop(outer);
    let task = async {
        yield_now().await;
        look("spawned");
    };
    Builder::new_current_thread().build().unwrap().block_on(task.instrument(query));
    look("left");
}

/// `async-task`, which smol is built on, drops a detached task when its last waker goes.
pub fn detached() {
    start(config(100));
    for wrappers in 0..3 {
        for registers in [false, true] {
            let (alive, stored) = (Arc::new(()), Arc::new(Mutex::new(None)));
            let held = (alive.clone(), stored.clone());
            let mut future: Pin<Box<dyn Future<Output = ()> + Send>> =
                Box::pin(std::future::poll_fn(move |cx| {
                    let (_alive, stored) = &held;
                    *stored.lock().unwrap() = registers.then(|| cx.waker().clone());
                    Poll::Pending
                }));
            for _ in 0..wrappers {
                future = Box::pin(with_ctx!("task"; future));
            }
            let (schedule, queue) = std::sync::mpsc::channel();
            let (runnable, task) = async_task::spawn(future, move |it| schedule.send(it).unwrap());
            let run = || queue.try_iter().map(async_task::Runnable::run).count();
            let take = || stored.lock().unwrap().take();
            task.detach();
            runnable.run();
            if registers {
                take().unwrap().wake();
                assert_eq!((run(), Arc::strong_count(&alive)), (1, 2));
                drop(take());
            }
            run();
            assert_eq!(Arc::strong_count(&alive), 1, "{wrappers} wrappers, {registers}");
        }
    }
}
