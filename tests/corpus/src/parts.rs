//! What the programs have in common.

use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Roughly this many milliseconds of arithmetic, within the caller.
#[inline(always)]
pub fn compute(milliseconds: u64) -> u64 {
    let step = |hash: u64, n: u64| (hash ^ n).wrapping_mul(0x100_0000_01B3).rotate_left(23);
    black_box((0..black_box(milliseconds * 600_000)).fold(7, step))
}

pub fn spawn<T: Send + 'static>(
    name: impl Into<String>,
    body: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    thread::Builder::new().name(name.into()).spawn(body).unwrap()
}

/// The thread pool of most tutorials: workers share one receiver behind a mutex.
pub struct Pool(mpsc::Sender<Box<dyn FnOnce() + Send>>);

impl Pool {
    pub fn new(name: &str, size: usize) -> Self {
        let (sender, receiver) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let receiver = Arc::new(Mutex::new(receiver));
        for number in 0..size {
            let receiver = receiver.clone();
            spawn(format!("{name}-{number}"), move || {
                loop {
                    let Ok(job) = receiver.lock().unwrap().recv() else { break };
                    job();
                }
            });
        }
        Self(sender)
    }

    pub fn execute(&self, job: impl FnOnce() + Send + 'static) {
        self.0.send(Box::new(job)).unwrap();
    }
}

/// Listens on loopback, where another process makes a call of one byte every `gap_ms`.
pub fn listen(gap_ms: u64) -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    crate::peers::start(&["calls", &address(&listener), &gap_ms.to_string()]);
    listener
}

pub fn address(listener: &TcpListener) -> String {
    listener.local_addr().unwrap().to_string()
}

/// Answers each call on a pool of four, for ever.
pub fn serve(gap_ms: u64, handler: impl Fn() + Send + Sync + 'static) {
    let (pool, handler) = (Pool::new("worker", 4), Arc::new(handler));
    for mut stream in listen(gap_ms).incoming().flatten() {
        let handler = handler.clone();
        pool.execute(move || {
            let _ = stream.read(&mut [0]);
            handler();
            let _ = stream.write(b"k");
        });
    }
}

#[inline(always)]
pub fn round_trip(mut stream: &TcpStream) {
    stream.write_all(b"q").unwrap();
    stream.read_exact(&mut [0]).unwrap();
}

/// Waits until one of the descriptors can be read, and gives its place.
#[inline(always)]
pub fn poll(sources: &[&dyn AsRawFd]) -> Option<usize> {
    let entry = |fd: &&dyn AsRawFd| libc::pollfd { fd: fd.as_raw_fd(), events: 1, revents: 0 };
    let mut entries = Vec::from_iter(sources.iter().map(entry));
    // SAFETY: the pointer and the length are one vector's.
    unsafe { libc::poll(entries.as_mut_ptr(), entries.len() as _, 1000) };
    entries.iter().position(|entry| entry.revents != 0)
}
