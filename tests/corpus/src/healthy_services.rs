//! Services with nothing wrong. They run until they are terminated, as at a deploy.

use crate::parts::{Pool, address, compute, listen, ms, poll, serve, spawn};
use crate::peers;
use std::collections::VecDeque;
use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, mpsc};
use std::thread::{self, sleep};

pub fn shared_receiver() {
    serve(40, || _ = compute(3));
}

pub fn two_pools() {
    let _pools = [Pool::new("resize", 3), Pool::new("mail", 3)];
    serve(1500, || _ = compute(3));
}

pub fn condvar_pool() {
    static QUEUE: (Mutex<VecDeque<TcpStream>>, Condvar) =
        (Mutex::new(VecDeque::new()), Condvar::new());
    #[inline(never)]
    fn obtain() -> Option<TcpStream> {
        QUEUE.1.wait_while(QUEUE.0.lock().unwrap(), |queue| queue.is_empty()).unwrap().pop_front()
    }
    for number in 0..4 {
        spawn(format!("worker-{number}"), || {
            while let Some(mut stream) = obtain() {
                let _ = stream.write(&[compute(4) as u8]);
            }
        });
    }
    for stream in listen(40).incoming().flatten() {
        QUEUE.0.lock().unwrap().push_back(stream);
        QUEUE.1.notify_one();
    }
}

/// Each worker has a context for all its life.
pub fn labelled_workers() {
    let shard = |number: u32| {
        let (sender, calls) = mpsc::channel::<TcpStream>();
        spawn(format!("shard-{number}"), move || {
            let _c = sprofile::ctx!(shard = number);
            calls.into_iter().for_each(|mut call| _ = call.write(&[compute(3) as u8]));
        });
        sender
    };
    let shards = [0, 1, 2].map(shard);
    for (call, shard) in listen(40).incoming().flatten().zip(shards.iter().cycle()) {
        shard.send(call).unwrap();
    }
}

pub fn event_loop() {
    #[inline(never)]
    fn answer(mut call: TcpStream) {
        let _ = call.write(&[compute(3) as u8]);
    }
    let listener = listen(30);
    loop {
        if poll(&[&listener]).is_some() {
            answer(listener.accept().unwrap().0);
        }
    }
}

/// The main thread's events come over a channel.
pub fn dispatcher() {
    #[inline(never)]
    fn apply(size: u64) {
        compute(size);
    }
    let (sender, events) = mpsc::channel();
    spawn("listener", move || listen(120).incoming().try_for_each(|_| sender.send(12)));
    events.into_iter().for_each(apply);
}

pub fn thread_per_connection() {
    #[inline(never)]
    fn opcode(mut client: &TcpStream) -> Option<u8> {
        let mut byte = [0];
        client.read_exact(&mut byte).ok().map(|()| byte[0])
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    peers::start(&["stays", &address(&listener), "30"]);
    for mut client in listener.incoming().flatten() {
        thread::spawn(move || {
            while opcode(&client).is_some() {
                let _ = client.write(&[compute(3) as u8]);
            }
        });
    }
}

pub fn subscriber() {
    #[inline(never)]
    fn store() {
        compute(5);
    }
    let mut broker = TcpStream::connect(peers::server("publishes", 60)).unwrap();
    while broker.read_exact(&mut [0]).is_ok() {
        store();
    }
}

pub fn tickers() {
    let ticker = |(name, period)| {
        spawn(name, move || {
            loop {
                sleep(ms(period));
                compute(5);
            }
        })
    };
    let tickers = [("metrics", 100), ("heartbeat", 250), ("cleaner", 60_000)].map(ticker);
    tickers.into_iter().for_each(|ticker| _ = ticker.join());
}

/// Nothing has given it work yet, and every thread waits on a futex.
pub fn parked_main() {
    let _senders = [0, 1, 2].map(|number| {
        let (sender, jobs) = mpsc::channel();
        spawn(format!("worker-{number}"), move || jobs.into_iter().map(compute).count());
        sender
    });
    loop {
        thread::park();
    }
}

pub fn signal_daemon() {
    // SAFETY: the set is plain data, and lives through each call.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigaddset(&mut signals, libc::SIGHUP);
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
        spawn("listener", || serve(60, || _ = compute(2)));
        while libc::sigwait(&signals, &mut 0) == 0 {
            compute(10);
        }
    }
}

pub fn warm_cache() {
    static CACHE: Mutex<VecDeque<Vec<u8>>> = Mutex::new(VecDeque::new());
    serve(20, || {
        let (page, mut cache) = (vec![1; 1_000_000], CACHE.lock().unwrap());
        cache.push_front(page);
        cache.truncate(40);
    });
}

/// One route is costlier than the others by nature.
pub fn routes() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    serve(30, || {
        let routes = [("/health", 1), ("/items", 2), ("/cart", 2), ("/search", 20)];
        let (path, size) = routes[CALLS.fetch_add(1, Relaxed) % routes.len()];
        let _c = sprofile::ctx!(path = path);
        compute(size);
    });
}

pub fn brief_locks() {
    static HITS: Mutex<u64> = Mutex::new(0);
    serve(15, || {
        let hash = compute(1);
        (0..200).for_each(|_| *black_box(&HITS).lock().unwrap() ^= hash);
    });
}
