//! Services with a problem. They run until they are terminated.

use crate::parts::{compute, ms, round_trip, serve, spawn};
use crate::peers;
use std::hint::black_box;
use std::net::TcpStream;
use std::sync::{Condvar, Mutex, RwLock};
use std::thread::sleep;

pub fn slow_backend() {
    #[inline(never)]
    fn stock_level(backend: &str) {
        round_trip(&TcpStream::connect(backend).unwrap());
    }
    let backend = peers::server("answers", 120);
    serve(50, move || {
        stock_level(&backend);
        compute(1);
    });
}

pub fn sleepy_handler() {
    #[inline(never)]
    fn check_password() {
        compute(1);
        sleep(ms(100));
    }
    serve(50, check_password);
}

pub fn small_connection_pool() {
    static FREE: (Mutex<Vec<TcpStream>>, Condvar) = (Mutex::new(Vec::new()), Condvar::new());
    #[inline(never)]
    fn connection() -> TcpStream {
        FREE.1.wait_while(FREE.0.lock().unwrap(), |free| free.is_empty()).unwrap().pop().unwrap()
    }
    let database = TcpStream::connect(peers::server("answers", 40)).unwrap();
    FREE.0.lock().unwrap().push(database);
    serve(30, || {
        let database = connection();
        round_trip(&database);
        FREE.0.lock().unwrap().push(database);
        FREE.1.notify_one();
    });
}

pub fn lock_convoy() {
    static TOTALS: Mutex<u64> = Mutex::new(0);
    #[inline(never)]
    fn add_to_totals() {
        let mut totals = TOTALS.lock().unwrap();
        *totals ^= compute(12);
    }
    serve(8, add_to_totals);
}

pub fn lock_over_io() {
    #[inline(never)]
    fn write_audit_entry(log: &Mutex<TcpStream>) {
        round_trip(&log.lock().unwrap());
    }
    let log = Mutex::new(TcpStream::connect(peers::server("answers", 40)).unwrap());
    serve(30, move || write_audit_entry(&log));
}

pub fn long_writer() {
    static PRICES: RwLock<u64> = RwLock::new(0);
    #[inline(never)]
    fn price_of() -> u64 {
        *PRICES.read().unwrap()
    }
    let source = TcpStream::connect(peers::server("answers", 700)).unwrap();
    spawn("reloader", move || {
        loop {
            sleep(ms(300));
            let mut prices = PRICES.write().unwrap();
            round_trip(&source);
            *prices += 1;
        }
    });
    serve(40, || _ = black_box(price_of() ^ compute(1)));
}

pub fn leaks() {
    static SESSIONS: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
    #[inline(never)]
    fn remember_session() {
        SESSIONS.lock().unwrap().push(vec![1; 200_000]);
    }
    serve(20, remember_session);
}

pub fn leaks_in_c() {
    const BYTES: usize = 500_000;
    serve(20, || {
        // SAFETY: the block is written only if it was allocated, and within its length.
        unsafe {
            let block = black_box(libc::malloc(BYTES));
            assert!(!block.is_null());
            black_box(libc::memset(block, 1, BYTES));
        }
    });
}

pub fn worker_panics() {
    spawn("mailer", || {
        sleep(ms(500));
        black_box("ten").parse::<u32>().expect("a count")
    });
    serve(40, || _ = compute(1));
}
