//! A request waits for a mutex, whose holder waits for a channel, whose sender waits for a pipe.

use crate::jobs::until;
use sprofile::{Request, ctx};
use std::io::{PipeReader, Read, Write};
use std::sync::{Mutex, mpsc};
use std::thread::{self, Builder};
use std::time::Duration;

static ORDERS: Mutex<u8> = Mutex::new(0);

#[inline(never)]
fn find_order() -> u8 {
    let request = Request::new("GET /orders");
    let _entered = request.enter();
    *ORDERS.lock().unwrap()
}

#[inline(never)]
fn rebuild_stats(rows: &mpsc::Receiver<u8>) {
    let (_c, mut orders) = (ctx!(table = "orders"), ORDERS.lock().unwrap());
    *orders = rows.recv().unwrap();
}

#[inline(never)]
fn load_rows(mut feed: PipeReader, rows: &mpsc::Sender<u8>) {
    let mut row = [0];
    feed.read_exact(&mut row).unwrap();
    rows.send(row[0]).unwrap();
}

pub fn run() {
    let is_wanted = std::env::args().all(|argument| argument != "unprofiled");
    let profiler = is_wanted.then(|| sprofile::start(Duration::from_millis(10)));
    let ((sender, rows), (feed, mut source)) = (mpsc::channel(), std::io::pipe().unwrap());
    let named = |name: &str| Builder::new().name(name.into());
    named("loader").spawn(move || load_rows(feed, &sender)).unwrap();
    named("stats").spawn(move || rebuild_stats(&rows)).unwrap();
    until(|| ORDERS.try_lock().is_err());
    let handler = named("handler").spawn(find_order).unwrap();
    thread::sleep(Duration::from_millis(1200));
    // However starved the sampler is, one tick lands in the waits.
    profiler.inspect(|profiler| _ = profiler.flush());
    source.write_all(&[7]).unwrap();
    assert_eq!(handler.join().unwrap(), 7);
}
