//! `executor RUNTIME WORK` spawns a task, waits for it and rests, a few times over.

use sprofile::Request;
use sprofile_tests::work::{burn, config, fact, ms, start};
use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::Instant;
use tokio::runtime::Builder;

static SLEPT_US: AtomicU64 = AtomicU64::new(0);

#[inline(never)]
fn read_settings() {
    let began = Instant::now();
    sleep(ms(200));
    SLEPT_US.fetch_add(began.elapsed().as_micros() as u64, Relaxed);
}

#[inline(never)]
fn hash_password(milliseconds: u64) {
    black_box(burn(ms(milliseconds)));
}

async fn task(work: &str, is_smol: bool) {
    match work {
        "blocks" => read_settings(),
        "computes" => {
            let (wake, woken) = tokio::sync::oneshot::channel();
            let mut other = std::pin::pin!(sprofile::with_ctx!("other"; woken));
            futures_lite::future::poll_once(&mut other).await;
            wake.send(()).unwrap();
            hash_password(400);
            other.await.unwrap();
        }
        "on_pool" if is_smol => blocking::unblock(read_settings).await,
        "on_pool" => tokio::task::spawn_blocking(read_settings).await.unwrap(),
        "in_place" => tokio::task::block_in_place(read_settings),
        "in_request" => {
            let (wake, woken) = tokio::sync::oneshot::channel();
            let other = tokio::spawn(Request::new("GET /other").scope(woken));
            tokio::task::yield_now().await;
            wake.send(()).unwrap();
            Request::new("GET /settings").scope(async { read_settings() }).await;
            other.await.unwrap().unwrap();
        }
        "short_polls" => {
            for _ in 0..100 {
                hash_password(4);
                tokio::time::sleep(ms(8)).await;
            }
        }
        "yields" => {
            for _ in 0..400 {
                hash_password(1);
                tokio::task::yield_now().await;
            }
        }
        _ => panic!("there is no work {work:?}"),
    }
}

pub fn executor() {
    let [runtime, work] = [2, 3].map(|at| &*std::env::args().nth(at).unwrap().leak());
    let rounds = if ["computes", "short_polls", "yields"].contains(&work) { 1 } else { 4 };
    // A worker is then parked for more than half of its time, however slowly it computed.
    let rest = |began: Instant| ms(50) + began.elapsed() * if rounds == 1 { 2 } else { 0 };
    let profiler = start(config(10));
    if runtime == "smol" {
        // As `smol::spawn` runs its executor.
        static EXECUTOR: async_executor::Executor<'_> = async_executor::Executor::new();
        let run = || futures_lite::future::block_on(EXECUTOR.run(std::future::pending::<()>()));
        std::thread::spawn(run);
        for _ in 0..rounds {
            let began = Instant::now();
            futures_lite::future::block_on(EXECUTOR.spawn(task(work, true)));
            sleep(rest(began));
        }
        profiler.stop().unwrap();
    } else {
        let mut builder = match runtime {
            "multi" => Builder::new_multi_thread(),
            _ => Builder::new_current_thread(),
        };
        builder.worker_threads(1).enable_time().build().unwrap().block_on(async {
            for _ in 0..rounds {
                let began = Instant::now();
                tokio::spawn(task(work, false)).await.unwrap();
                tokio::time::sleep(rest(began)).await;
            }
            profiler.stop().unwrap();
        });
    }
    fact("slept", SLEPT_US.load(Relaxed) as f64 / 1e6);
}
