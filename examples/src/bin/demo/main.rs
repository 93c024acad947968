//! Runs a batch job in four worker processes, with three things wrong, and merges their logs.
//!
//! One file is pathological, one arrives through a slow pipe, and one worker is killed. Everything
//! goes in `logs/demo`, and the report in `logs/demo.html`. With `--no-merge` it only records.

mod worker;

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

const LOGS: &str = "logs/demo";
const REPORT: &str = "logs/demo.html";
const DATA: &str = "logs/demo-data";

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.split_first().map(|(first, rest)| (first.as_str(), rest)) {
        Some(("worker", files)) => worker::run(files),
        Some(("--no-merge", [])) => record(),
        None => record().and_then(|()| report()),
        Some(_) => Err("usage: demo [--no-merge]".into()),
    }
}

fn write_sales(out: impl Write, rows: usize, tags: usize) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    writeln!(out, "order,region,amount,tags")?;
    let tags: Vec<String> = (0..tags).map(|tag| format!("t{tag:05}")).collect();
    let tags = tags.join("|");
    for row in 0..rows {
        writeln!(out, "{row},region-{},{}.{:02},{tags}", row % 40, row % 977, row % 100)?;
    }
    out.flush()
}

fn spawn_worker(files: &[&str]) -> io::Result<Child> {
    Command::new(std::env::current_exe()?)
        .arg("worker")
        .args(files)
        .current_dir(DATA)
        .env("SPROFILE_DIR", std::path::absolute(LOGS)?)
        .stdout(Stdio::null())
        .spawn()
}

fn record() -> Result<(), Box<dyn Error>> {
    if !cfg!(target_os = "linux") {
        return Err("recording needs Linux; try `sprofile-merge examples/logs` instead".into());
    }
    for dir in [LOGS, DATA] {
        let _ = fs::remove_dir_all(dir);
        fs::create_dir_all(dir)?;
    }
    // An unoptimised build does less, to finish in about the same time.
    let scale = if cfg!(debug_assertions) { 1 } else { 20 };
    let data = Path::new(DATA);
    for name in ["north.csv", "south.csv", "east.csv", "west.csv", "online.csv"] {
        write_sales(File::create(data.join(name))?, 25_000 * scale, 3)?;
    }
    write_sales(File::create(data.join("promotions.csv"))?, 4 * scale, 2500)?;
    if !Command::new("mkfifo")
        .args(["partner-feed.csv", "returns.csv"])
        .current_dir(data)
        .status()?
        .success()
    {
        return Err("cannot make a named pipe".into());
    }

    eprintln!("Running four workers, and killing one with SIGKILL...");
    let mut finishing = [
        spawn_worker(&["north.csv", "promotions.csv"])?,
        spawn_worker(&["partner-feed.csv", "south.csv"])?,
        spawn_worker(&["east.csv", "west.csv"])?,
    ];
    let mut doomed = spawn_worker(&["online.csv", "returns.csv"])?;
    let mut feed = File::create(data.join("partner-feed.csv"))?;
    write_sales(&mut feed, 0, 0)?;
    for order in 0..16 {
        sleep(Duration::from_millis(250));
        writeln!(feed, "{order},partner,9.99,t1")?;
    }
    drop(feed);
    // Nobody ever writes to `returns.csv`, so its worker hangs until it is killed.
    let returns = File::create(data.join("returns.csv"))?;
    sleep(Duration::from_millis(1500));
    doomed.kill()?;
    doomed.wait()?;
    drop(returns);
    for worker in &mut finishing {
        if !worker.wait()?.success() {
            return Err("a worker failed".into());
        }
    }
    Ok(fs::remove_dir_all(DATA)?)
}

fn report() -> Result<(), Box<dyn Error>> {
    merge(&[LOGS])?;
    merge(&[LOGS, "-o", REPORT])?;
    eprintln!("Open {} in a browser to explore the run.", std::path::absolute(REPORT)?.display());
    Ok(())
}

/// Runs `sprofile-merge`, built from this checkout in the quickest way.
fn merge(arguments: &[&str]) -> Result<(), Box<dyn Error>> {
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/../sprofile-merge/Cargo.toml");
    eprintln!("$ sprofile-merge {}", arguments.join(" "));
    let mut command = Command::new(env!("CARGO"));
    command.args(["run", "--profile", "demo", "--no-default-features"]);
    command.args(["--manifest-path", manifest, "--"]).args(arguments);
    if command.status()?.success() { Ok(()) } else { Err("sprofile-merge failed".into()) }
}
