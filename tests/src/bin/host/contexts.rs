//! Uses and misuses of `ctx!`.

use sprofile::ctx;
use sprofile_tests::work::*;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub fn every_form() {
    let _c = ctx!("before start");
    let profiler = start(config(5));
    let (n, total, path) = (3, 8u8, PathBuf::from("/data/a.csv"));
    let _c = ctx!("shard {n} of {}", total);
    let _c = ctx!(path.as_path());
    let _c = ctx!(file = path, row = -n, r#type = String::from("x"));
    let _c = ctx!(u64::MAX);
    let _c = ctx!(OsStr::from_bytes(b"caf\xE9"));
    let _c = ctx!("");
    let _c = ctx!("y".repeat(256));
    let long = format!("start{}end", "é".repeat(500));
    let _c = ctx!(long);
    let _c = ctx!("{long}");
    burn(ms(100));
    profiler.snapshot().unwrap();
    drop(path);
}

pub fn unsampled_contexts() {
    let profiler = start(config(3_600_000));
    for n in 0..1_000_000 {
        let _c = ctx!("unsampled {n}");
    }
    profiler.stop().unwrap();
}

#[inline(never)]
fn stuck_call() {
    let _c = ctx!(file = "hung.csv");
    hang();
}

pub fn hung_call() {
    sprofile::start(ms(100));
    stuck_call();
}

struct Nosy;

impl std::fmt::Display for Nosy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let _c = ctx!("formatting");
        f.write_str("nosy")?;
        Err(std::fmt::Error)
    }
}

/// Takes a snapshot after each kind of misuse.
pub fn misused_guards() {
    let profiler = start(config(1000));
    let (a, b, c) = (ctx!("a"), ctx!(b = 1, b = 2), ctx!("c"));
    drop(b);
    profiler.snapshot().unwrap();
    drop((a, c));

    let mut guard = ctx!(row = 0);
    for row in 1..=10_000 {
        guard = ctx!(row = row);
    }
    profiler.snapshot().unwrap();
    drop(guard);

    let _ = std::panic::catch_unwind(|| {
        let _c = ctx!("unwound");
        std::panic::resume_unwind(Box::new(()));
    });
    let nosy = ctx!("{Nosy}");
    profiler.snapshot().unwrap();
    drop(nosy);

    let many: Vec<_> = (0..1000).map(|n| ctx!(n = n)).collect();
    profiler.snapshot().unwrap();
    drop(many);

    let outer = ctx!("outer");
    std::mem::forget(ctx!("forgotten"));
    drop(outer);
    profiler.snapshot().unwrap();
}
