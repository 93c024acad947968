//! Programs that finish, but take longer than they should.

use crate::parts::{compute, ms, poll, round_trip, spawn};
use crate::peers;
use std::hint::black_box;
use std::io::{BufRead, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread::{self, sleep};

pub fn asks_actor() {
    #[inline(never)]
    fn exchange_rate(actor: &mpsc::Sender<mpsc::Sender<u64>>) -> u64 {
        let (reply, answer) = mpsc::channel();
        actor.send(reply).unwrap();
        answer.recv().unwrap()
    }
    let (actor, questions) = mpsc::channel::<mpsc::Sender<u64>>();
    spawn("rates", move || {
        for reply in questions {
            sleep(ms(300));
            let _ = reply.send(3);
        }
    });
    for _ in 0..9 {
        black_box(exchange_rate(&actor) ^ compute(30));
    }
}

pub fn slow_database() {
    #[inline(never)]
    fn customer_by_id(database: &TcpStream) {
        round_trip(database);
    }
    let database = TcpStream::connect(peers::server("answers", 25)).unwrap();
    for _ in 0..100 {
        customer_by_id(&database);
        compute(2);
    }
}

/// As a client with a timeout does.
pub fn polls_server() {
    #[inline(never)]
    fn geocode(mut server: &TcpStream) {
        server.write_all(b"q").unwrap();
        while poll(&[server]).is_none() {}
        server.read_exact(&mut [0]).unwrap();
    }
    let server = TcpStream::connect(peers::server("answers", 130)).unwrap();
    for _ in 0..20 {
        geocode(&server);
        compute(12);
    }
}

pub fn downloads() {
    #[inline(never)]
    fn get_tile(server: &TcpStream) {
        round_trip(server);
        black_box(vec![0u8; 4096]);
    }
    let server = peers::server("answers", 200);
    thread::scope(|threads| {
        for _ in 0..3 {
            threads.spawn(|| {
                let server = TcpStream::connect(&server).unwrap();
                (0..14).for_each(|_| get_tile(&server));
            });
        }
    });
}

pub fn retries() {
    #[inline(never)]
    fn save_batch(batch: u64) {
        for attempt in 0..batch % 4 {
            sleep(ms(60 << attempt));
        }
    }
    for batch in 0..16 {
        compute(15);
        save_batch(batch);
    }
}

pub fn slow_child() {
    #[inline(never)]
    fn make_thumbnail() {
        assert!(peers::command(&["tool", "350"]).status().unwrap().success());
    }
    for _ in 0..8 {
        compute(10);
        make_thumbnail();
    }
}

pub fn slow_feed() {
    #[inline(never)]
    fn import(feed: impl BufRead) {
        feed.lines().take(20).for_each(|_| _ = compute(4));
    }
    import(peers::start(&["feeds", "150"]));
}

pub fn slow_reader() {
    #[inline(never)]
    fn write_report(out: &mut impl Write) {
        out.write_all(&[b'x'; 16_384]).unwrap();
    }
    let mut reader = peers::piped(&["reads", "50"]);
    for _ in 0..60 {
        compute(2);
        write_report(reader.stdin.as_mut().unwrap());
    }
    reader.wait().unwrap();
}

pub fn file_lock() {
    #[inline(never)]
    fn open_index() -> std::fs::File {
        let file = std::fs::File::open("index").unwrap();
        file.lock().unwrap();
        file
    }
    peers::start(&["locks", "index", "2500"]).lines().next();
    let _index = open_index();
    compute(200);
}

pub fn one_big_input() {
    #[inline(never)]
    fn parse() {
        compute(60);
    }
    #[inline(never)]
    fn merge_duplicates(count: u64) {
        compute(count + 1);
    }
    for (number, duplicates) in [5, 8, 4, 900, 6, 7, 3].into_iter().enumerate() {
        let _c = sprofile::ctx!(file = format!("day-{number}.csv"));
        parse();
        merge_duplicates(duplicates);
    }
}

pub fn spins() {
    static DONE: AtomicBool = AtomicBool::new(false);
    #[inline(never)]
    fn until_loaded() {
        while !DONE.load(Relaxed) {
            thread::yield_now();
        }
    }
    spawn("loader", || {
        sleep(ms(2000));
        DONE.store(true, Relaxed);
    });
    until_loaded();
}

/// A thread for each item, far more than there are cores.
pub fn crowded() {
    let threads = 12 * thread::available_parallelism().unwrap().get();
    thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(|| compute(80))));
}
