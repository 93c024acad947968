//! The program whose logs the viewer's browser tests look at: `viewed ROUNDS WEIGHT`.
//!
//! It has a pool, a contended lock, nested contexts, a panic, and markup wherever text goes. With
//! no rounds it makes one request instead, which a second process helps with.

use sprofile::Request;
use std::hint::black_box;
use std::process::Command;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

const MARKUP: &str = "</script><img src=x onerror=\"document.title='hit'\">\u{202e}";

#[inline(never)]
fn spin(ms: u64) {
    let end = Instant::now() + Duration::from_millis(ms);
    while Instant::now() < end {
        (0..2000).for_each(|n| _ = black_box(n));
    }
}

#[inline(never)]
fn parse(weight: u64) {
    spin(20 * weight);
}

#[inline(never)]
fn store(table: &Mutex<()>) {
    let _held = table.lock();
    spin(15);
    thread::sleep(Duration::from_millis(25));
}

/// A wait too long to be missed, at a time that the tests are told.
#[inline(never)]
fn load(file: &str) {
    if file == "b.csv" {
        println!("{}", UNIX_EPOCH.elapsed().unwrap_or_default().as_millis());
    }
    thread::sleep(Duration::from_millis(600));
}

#[inline(never)]
fn job(file: &str, is_first: bool, weight: u64, table: &Mutex<()>) {
    let _file = sprofile::ctx!(file = file);
    if is_first {
        load(file);
    }
    parse(weight);
    let _step = sprofile::ctx!("storing");
    store(table);
}

fn request() -> std::io::Result<()> {
    if let Ok(parent) = std::env::var("TRACEPARENT") {
        let request = Request::from_traceparent(parent, MARKUP);
        let _entered = request.enter();
        parse(20);
        return Ok(());
    }
    let request = Request::new("export");
    let _entered = request.enter();
    let mut helper = Command::new(std::env::current_exe()?);
    helper.args(["0", "0"]).env("SPROFILE_SERVICE", "helper");
    helper.env("TRACEPARENT", request.traceparent()).status().map(drop)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let number = |at| std::env::args().nth(at).unwrap_or_default().parse::<u64>();
    let (rounds, weight, table) = (number(1)?, number(2)?, Mutex::new(()));
    let config = sprofile::Config::new().interval(Duration::from_millis(5)).tag("note", MARKUP);
    config.cpu_budget(1.0).log_panics(true).try_start()?;
    if rounds == 0 {
        // A request that spanned the whole log would be no range to select.
        thread::sleep(Duration::from_millis(300));
        request()?;
        thread::sleep(Duration::from_millis(300));
        return Ok(());
    }
    thread::scope(|scope| {
        for (at, file) in ["a.csv", "b.csv", MARKUP].into_iter().enumerate() {
            let table = &table;
            let work = move || (0..rounds).for_each(|round| job(file, round == 0, weight, table));
            thread::Builder::new().name(format!("worker-{at}")).spawn_scoped(scope, work)?;
        }
        let doomed = thread::Builder::new().name("<b>bold</b>".into()).spawn(|| {
            thread::sleep(Duration::from_millis(300));
            panic!("{MARKUP}");
        });
        doomed.map(|thread| drop(thread.join()))
    })?;
    Ok(())
}
