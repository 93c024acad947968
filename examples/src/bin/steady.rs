//! A stand-in for a quiet service, for measuring how large its logs are: `steady SECONDS [N]`.
//!
//! Of its 16 pool threads, 4 share 10 jobs a second, each of which sums up some CSV in a context.
//! With `N`, each job is that many times smaller, so that many copies can run at once.
//! The `SPROFILE_*` variables set the interval and the folder.

use std::collections::BTreeMap;
use std::error::Error;
use std::hint::black_box;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

fn total_by_region(rows: u64) -> csv::Result<BTreeMap<String, f64>> {
    let text: String = (0..rows).map(|n| format!("region-{},{}.5\n", n % 40, n % 977)).collect();
    let mut totals = BTreeMap::new();
    for row in csv::Reader::from_reader(text.as_bytes()).deserialize() {
        let (region, amount): (String, f64) = row?;
        *totals.entry(region).or_default() += amount;
    }
    Ok(totals)
}

fn work(jobs: mpsc::Receiver<u64>, divisor: u64) -> csv::Result<()> {
    for job in jobs {
        let _job = sprofile::ctx!(customer = job * 7919 % 1000);
        black_box(total_by_region((10_000 + job * 7919 % 40_000) / divisor)?);
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let seconds: u64 = std::env::args().nth(1).ok_or("usage: steady SECONDS [N]")?.parse()?;
    let divisor = std::env::args().nth(2).map_or(Ok(1), |text| text.parse::<u64>())?.max(1);
    sprofile::Config::new().service("steady").try_start()?;
    let mut pool = Vec::new();
    for number in 0..16 {
        let (queue, jobs) = mpsc::channel();
        thread::Builder::new()
            .name(format!("worker-{number}"))
            .spawn(move || work(jobs, divisor))?;
        pool.push(queue);
    }
    for job in 0..seconds * 10 {
        pool[job as usize % 4].send(job)?;
        thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}
