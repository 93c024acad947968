//! A service that leaks slowly on one of its inputs. Kill it after a few seconds, and
//! `sprofile-merge memory logs/*` names the function and the input.

use std::hint::black_box;
use std::time::Duration;

#[global_allocator]
static ALLOCATOR: sprofile::Allocator = sprofile::Allocator::system();

fn main() {
    sprofile::start(Duration::from_secs(1));
    // Large, and no leak: it does not grow.
    let prices = load_prices();
    let mut rejected = Vec::new();
    for round in 1..=3000 {
        for feed in ["shop.csv", "partner.csv", "archive.csv"] {
            let _c = sprofile::ctx!(feed = feed);
            for record in read_records(feed) {
                if record.starts_with('?') {
                    remember_rejected(&mut rejected, &record);
                }
            }
        }
        if round % 100 == 0 {
            println!("round {round}");
        }
        std::thread::sleep(Duration::from_millis(15));
    }
    black_box(prices);
}

#[inline(never)]
fn load_prices() -> Vec<u8> {
    vec![1; 48 << 20]
}

/// Allocates far more than leaks, and all of it is freed. One feed has some bad records.
#[inline(never)]
fn read_records(feed: &str) -> Vec<String> {
    let record = |n| if feed == "partner.csv" && n % 8 == 0 { "?" } else { "x" }.repeat(8000);
    (0..64).map(record).collect()
}

/// The leak: nothing ever reads or clears this list.
#[inline(never)]
fn remember_rejected(rejected: &mut Vec<String>, record: &str) {
    rejected.push(record.to_owned());
}
