//! A thread in each kind of wait. Each prints its true stack just before it blocks.

use sprofile_tests::work::*;
use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Barrier, Condvar, Mutex, RwLock, mpsc};
use std::thread::sleep;
use std::time::Duration;

/// Prints the addresses of its caller's callers, relative to their modules, as the log has them.
#[inline(never)]
fn tell_stack(name: &str) {
    let mut addresses = Vec::new();
    backtrace::trace(|frame| {
        if std::ptr::addr_eq(frame.symbol_address(), tell_stack as *const ()) {
            addresses.clear();
        }
        addresses.extend((frame.ip() as usize).checked_sub(1));
        true
    });
    let relative = |&address: &usize| {
        // SAFETY: `dladdr` only fills in `info`, for which zeros are valid.
        let base = unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(address as *const _, &mut info);
            info.dli_fbase as usize
        };
        (address - base).to_string()
    };
    fact(name, addresses[2..].iter().map(relative).collect::<Vec<_>>().join(" "));
}

#[inline(never)]
fn enter<T>(name: &str, wait: impl FnOnce() -> T) {
    tell_stack(name);
    black_box(wait());
}

fn waiter<T>(name: &'static str, wait: impl FnOnce() -> T + Send + 'static) {
    spawn(name, move || enter(name, wait));
}

pub fn every_wait() {
    static LOCK: Mutex<()> = Mutex::new(());
    static SHARED: RwLock<()> = RwLock::new(());
    // First, as its SIGCHLD could wake a sleeper, which would go on in `restart_syscall`.
    assert!(Command::new("mkfifo").arg("fifo").status().unwrap().success());
    let profiler = start(config(10));
    let _held = (LOCK.lock(), SHARED.write());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let _server = listener.accept().unwrap();
    let ((mut empty, _writer), (_reader, mut full)) =
        (std::io::pipe().unwrap(), std::io::pipe().unwrap());
    let ((_sender, receiver), (sender, _receiver)) = (mpsc::channel::<()>(), mpsc::sync_channel(0));
    let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let _input = child.stdin.take();
    let (endless, udp) = (spawn("endless", || hang()), UdpSocket::bind("127.0.0.1:0").unwrap());

    waiter("sleep", || sleep(Duration::from_secs(3600)));
    waiter("mutex", || drop(LOCK.lock()));
    waiter("rwlock", || drop(SHARED.read()));
    waiter("condvar", || drop(Condvar::new().wait(Mutex::new(()).lock().unwrap())));
    waiter("barrier", || Barrier::new(2).wait());
    waiter("park", || hang());
    waiter("receive", move || receiver.recv_timeout(Duration::from_secs(3600)));
    waiter("send", move || sender.send(()));
    waiter("join", move || endless.join());
    waiter("child", move || child.wait());
    waiter("accept", move || listener.accept());
    waiter("tcp", move || client.read(&mut [0]));
    waiter("udp", move || udp.recv(&mut [0]));
    waiter("pipe-read", move || empty.read(&mut [0]));
    waiter("pipe-write", move || full.write_all(&vec![0; 1 << 21]));
    // SAFETY: there are no descriptors.
    waiter("poll", || unsafe { libc::poll(std::ptr::null_mut(), 0, -1) });
    let mut fifo = std::fs::File::options().read(true).write(true).open("fifo").unwrap();
    waiter("fifo", move || fifo.read(&mut [0]));
    // Its buffer is on the stack, so its prologue probes pages in a loop.
    waiter("big-frame", || {
        std::io::pipe().map(|(mut reader, _writer)| reader.read(black_box(&mut [0; 100_000])))
    });
    black_box(profiler);
    hang();
}

/// Each takes its last name just before it blocks, so some do both while they are being looked at.
pub fn renamed_and_blocked() {
    static NAMED: AtomicUsize = AtomicUsize::new(0);
    let profiler = start(config(1));
    let mut rng = fastrand::Rng::with_seed(1);
    for count in 1..=1000 {
        let naps = rng.u32(20..100);
        spawn("early", move || {
            (0..naps).for_each(|_| sleep(Duration::from_micros(10)));
            // SAFETY: the name is a C string of under 16 bytes.
            unsafe { libc::prctl(libc::PR_SET_NAME, c"late".as_ptr()) };
            NAMED.fetch_add(1, Ordering::Release);
            hang();
        });
        while count % 10 == 0 && NAMED.load(Ordering::Acquire) < count {
            sleep(Duration::from_millis(1));
        }
    }
    profiler.stop().unwrap();
}
