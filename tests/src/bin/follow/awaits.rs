use futures_lite::future;
use sprofile::{Request, ctx, with_ctx};
use sprofile_tests::work::{config, fact, hang, ms, spawn, start};
use std::io::Write;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Mutex, Semaphore, oneshot};
use tokio::time::{sleep, timeout};

type Boxed<'a> = Pin<Box<dyn Future<Output = ()> + Send + 'a>>;
type Job = (Duration, Box<dyn FnOnce() + Send>);

/// A thread that ends a task's waits.
struct Peer {
    jobs: mpsc::Sender<Job>,
    socket: tokio::net::UnixStream,
    far_end: Arc<std::os::unix::net::UnixStream>,
    length: Duration,
}

#[inline(never)]
fn end_the_wait((after, job): Job) {
    std::thread::sleep(after);
    let _c = ctx!("ending");
    job();
}

impl Peer {
    fn new(length: Duration) -> Self {
        let (jobs, queue) = mpsc::channel();
        spawn("peer", move || queue.into_iter().for_each(end_the_wait));
        let (near, far) = std::os::unix::net::UnixStream::pair().unwrap();
        near.set_nonblocking(true).unwrap();
        Self { jobs, socket: near.try_into().unwrap(), far_end: far.into(), length }
    }

    fn later(&self, lengths: u32, job: impl FnOnce() + Send + 'static) {
        self.jobs.send((lengths * self.length, Box::new(job))).unwrap();
    }

    fn message(&self, lengths: u32) -> oneshot::Receiver<()> {
        let (send, receive) = oneshot::channel();
        self.later(lengths, || send.send(()).unwrap());
        receive
    }
}

async fn on_timer(peer: &Peer) {
    sleep(peer.length).await;
}

async fn on_socket(peer: &Peer) {
    let far_end = peer.far_end.clone();
    peer.later(5, move || (&*far_end).write_all(b"x").unwrap());
    while peer.socket.try_read(&mut [0]).is_err() {
        peer.socket.readable().await.unwrap();
    }
}

/// An await that has ended can keep the waker, as tokio's `Interval` does.
async fn on_channel(peer: &Peer) {
    let _kept = future::poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    peer.message(4).await.unwrap();
}

async fn on_lock(peer: &Peer) {
    let lock = Arc::new(Mutex::new(()));
    let guard = lock.clone().try_lock_owned().unwrap();
    peer.later(1, || drop(guard));
    drop(lock.lock().await);
}

async fn on_semaphore(peer: &Peer) {
    let permits = Arc::new(Semaphore::new(0));
    let same = permits.clone();
    peer.later(8, move || same.add_permits(1));
    drop(permits.acquire().await);
}

async fn on_task(peer: &Peer) {
    tokio::spawn(peer.message(2)).await.unwrap().unwrap();
}

async fn on_select(peer: &Peer) {
    let (_never, other) = oneshot::channel();
    future::or(other, peer.message(3)).await.unwrap();
}

async fn on_timeout(peer: &Peer) {
    timeout(ms(60_000), peer.message(3)).await.unwrap().unwrap();
}

async fn on_boxed(peer: &Peer) {
    let message = peer.message(1);
    std::hint::black_box::<Boxed>(Box::pin(async { message.await.unwrap() })).await;
}

/// Each is called through a pointer, so that it is a frame in any build.
macro_rules! kinds {
    ($($name:ident)*) => { [$((stringify!($name), |peer| Box::pin($name(peer)))),*] };
}
type Kind = (&'static str, fn(&Peer) -> Boxed<'_>);
const KINDS: [Kind; 9] = kinds!(on_timer on_socket on_channel on_lock on_semaphore on_task on_select on_timeout on_boxed);

fn runtime(workers: usize) -> Runtime {
    match workers {
        0 => Builder::new_current_thread().enable_all().build().unwrap(),
        _ => Builder::new_multi_thread().worker_threads(workers).enable_all().build().unwrap(),
    }
}

fn argument<T: std::str::FromStr>(at: usize) -> T {
    std::env::args().nth(2 + at).unwrap().parse().ok().unwrap()
}

/// Takes an executor, the unit of the waits' lengths in microseconds, and whether polls are so many
/// that few can take their stack.
pub fn kinds() {
    let (executor, length) = (argument::<String>(0), Duration::from_micros(argument(1)));
    let profiler = start(config(4));
    let runtime = runtime(if executor == "current" { 0 } else { 2 });
    let (_entered, smol) = (runtime.enter(), async_executor::Executor::new());
    let end = Instant::now() + ms(1500);
    let work = |first: usize| async move {
        let (peer, mut times) = (Peer::new(length), [Duration::ZERO; KINDS.len()]);
        for at in (first..).map(|n| n % KINDS.len()).take_while(|_| Instant::now() < end) {
            let (mut kind, mut left) = (std::hint::black_box(KINDS[at].1(&peer)), None::<Instant>);
            let timed = future::poll_fn(|cx| {
                times[at] += left.map_or(Duration::ZERO, |left| left.elapsed());
                let poll = kind.as_mut().poll(cx);
                left = Some(Instant::now());
                poll
            });
            timed.await;
        }
        KINDS.iter().zip(times).for_each(|(kind, time)| fact(kind.0, time.as_secs_f64()));
    };
    let noise = spawn("noise", move || {
        while argument(2) && Instant::now() < end {
            for _ in 0..20 {
                future::block_on(with_ctx!("noise"; future::yield_now()));
            }
            std::thread::sleep(Duration::from_micros(100));
        }
    });
    let tasks = (0..4).map(|n| Request::new("work").scope(work(2 * n)));
    if executor == "smol" {
        let tasks = Vec::from_iter(tasks.map(|task| smol.spawn(task)));
        tasks.into_iter().for_each(|task| future::block_on(smol.run(task)));
    } else {
        let tasks = Vec::from_iter(tasks.map(tokio::spawn));
        tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());
    }
    noise.join().unwrap();
    profiler.stop().unwrap();
}

/// More tasks than have slots, of which a quarter await a timer.
pub fn crowd() {
    let (runtime, count) = (runtime(0), argument::<usize>(0));
    let (_entered, never) = (runtime.enter(), Arc::new(Semaphore::new(0)));
    for n in 0..count {
        let never = never.clone();
        match n % 4 {
            0 => drop(tokio::spawn(Request::new("timer").scope(sleep(ms(600_000))))),
            _ => drop(tokio::spawn(Request::new("permit").scope(never.acquire_owned()))),
        }
    }
    runtime.block_on(tokio::spawn(async {})).unwrap();
    let profiler = start(config(10));
    runtime.block_on(async {
        for _ in 0..15 {
            sleep(ms(100)).await;
            profiler.flush().unwrap();
        }
    });
    profiler.stop().unwrap();
}

/// For much of the time, the outer request is polled without its steps.
pub fn nested_steps() {
    let profiler = start(config(argument(0)));
    let began = Instant::now();
    let request = Request::new("outer");
    let handle = request.handle();
    let inner = async move { handle.child("inner").scope(sleep(ms(840))).await };
    let middle = async move {
        let mut step = Box::pin(handle.child("middle").scope(inner));
        assert!(future::poll_once(&mut step).await.is_none());
        sleep(ms(20)).await;
        sleep(ms(400)).await;
        step.await;
    };
    runtime(0).block_on(request.scope(middle));
    fact("life", began.elapsed().as_secs_f64());
    profiler.stop().unwrap();
}

/// Waits to be killed, with four tasks behind a lock that is never released.
pub fn stuck() {
    runtime(1).block_on(async {
        let lock = Arc::new(Mutex::new(()));
        let held = lock.clone().lock_owned().await;
        for _ in 0..4 {
            let lock = lock.clone();
            tokio::spawn(Request::new("behind").scope(lock.lock_owned()));
        }
        sleep(ms(50)).await;
        // Only now, so that no poll of theirs has been seen.
        start(config(20).file_age(ms(1000)));
        std::mem::forget(held);
        hang()
    })
}

/// Two tasks are pending on an executor of the host's own, whose waker panics on the sampler. With
/// the argument `true`, a third has been woken from another thread.
pub fn own_executor() {
    struct Local(AtomicU32);
    impl Wake for Local {
        fn wake(self: Arc<Self>) {
            if std::thread::current().name() != Some("peer") {
                self.0.fetch_add(1, Relaxed);
                std::panic::resume_unwind(Box::new(()));
            }
        }
    }
    let local = Arc::new(Local(AtomicU32::new(0)));
    let waker = Waker::from(local.clone());
    let pend = || {
        let (send, receive) = oneshot::channel::<()>();
        let mut task = Box::pin(with_ctx!("task"; receive));
        assert!(task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        (task, ManuallyDrop::new(send))
    };
    let _tasks = [pend(), pend()];
    let profiler = start(config(5));
    for _ in 0..20 {
        if argument(0) {
            let (_task, send) = pend();
            spawn("peer", || ManuallyDrop::into_inner(send).send(()).unwrap()).join().unwrap();
        }
        std::thread::sleep(ms(5));
        profiler.flush().unwrap();
    }
    profiler.stop().unwrap();
    fact("wake-ups", local.0.load(Relaxed));
}

/// Wakes the waker that it displaces, as smol's sockets do.
#[inline(never)]
fn displace(stored: &mut Option<Waker>, cx: &Context<'_>) -> Poll<()> {
    if !stored.as_ref().is_some_and(|stored| stored.will_wake(cx.waker())) {
        stored.replace(cx.waker().clone()).into_iter().for_each(Waker::wake);
    }
    Poll::Pending
}

/// An idle socket, which is polled once more for another reason.
pub fn displacing_leaf() {
    let (profiler, mut stored, mut polls) = (start(config(10)), None, 0);
    let socket = future::poll_fn(|cx| {
        polls += 1;
        displace(&mut stored, cx)
    });
    let timers = async {
        sleep(ms(10)).await;
        sleep(ms(1000)).await;
    };
    runtime(0).block_on(with_ctx!("task"; future::or(socket, timers)));
    profiler.stop().unwrap();
    fact("polls", polls);
}
