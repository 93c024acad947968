//! A job in two versions, of which the second is about 10% slower. `diff` finds out why:
//!
//! ```text
//! regression 1.3 && regression 1.4
//! sprofile-merge diff logs --before version=1.3 --after version=1.4
//! ```

use std::hint::black_box;
use std::process::ExitCode;
use std::time::Duration;

/// An unoptimised build does less, to finish in about the same time.
const BATCHES: u64 = if cfg!(debug_assertions) { 20_000 } else { 40_000 };

fn main() -> ExitCode {
    let version = std::env::args().nth(1).unwrap_or_default();
    let check_every = match version.as_str() {
        "1.3" => 16,
        // The regression: every batch is now checked, where a spot check would do.
        "1.4" => 1,
        _ => {
            eprintln!("usage: regression 1.3|1.4");
            return ExitCode::from(2);
        }
    };
    sprofile::Config::new().interval(Duration::from_millis(4)).tag("version", &version).start();
    for batch in 0..BATCHES {
        let records = decode(batch);
        if batch % check_every == 0 {
            black_box(validate(black_box(records)));
        }
        black_box(score(records));
    }
    ExitCode::SUCCESS
}

/// Stands for real work. It is a macro so that each stage has its own copy of the code.
macro_rules! work {
    ($seed:expr, $units:expr) => {{
        let (mut value, mut left): (u64, u64) = ($seed, $units * 10_000);
        while left > 0 {
            (value, left) = ((value ^ (value >> 29)).wrapping_mul(0x9E37_79B9_7F4A_7C15), left - 1);
        }
        value
    }};
}

#[inline(never)]
fn decode(batch: u64) -> u64 {
    work!(batch, 5)
}

#[inline(never)]
fn validate(records: u64) -> u64 {
    work!(records, 1)
}

#[inline(never)]
fn score(records: u64) -> u64 {
    work!(records, 4)
}
