//! Every hostile host must end well, with flat memory, descriptors and timers.

use sprofile_tests::Host;
use std::fs;
use std::path::Path;
use std::time::Duration;

const HOSTS: &[&str] = &[
    "vdso_loop",
    "busy_runtime",
    "errno_is_kept",
    "endless_novelty",
    "forks_and_flushes",
    "guards_in_destructors",
    "nearly_full_stacks",
    "own_handler_on_alternate_stack",
    "closes_descriptors",
    "starts_and_stops",
    #[cfg(target_arch = "x86_64")]
    "wrong_unwind_data",
    #[cfg(target_arch = "x86_64")]
    "junk_coroutines",
];
const READINGS: u32 = 240;
/// What is read, and by how much its peak may grow from the second quarter of the run to the last.
const MEASURES: [(&str, u64); 3] = [("KiB", 2048), ("descriptors", 12), ("timers", 3)];

fn read(pid: u32) -> [u64; 3] {
    let text = |name| fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default();
    let status = text("status");
    let memory = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse().ok());
    // The profiler's threads have tables of their own.
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let descriptors =
        tasks.map(|task| fs::read_dir(task.path().join("fd")).map_or(0, Iterator::count)).max();
    [
        memory.unwrap_or(0),
        descriptors.unwrap_or(0) as u64,
        text("timers").matches("ClockID:").count() as u64,
    ]
}

pub fn run(host: &Path, minutes: u64) {
    let start = |name| {
        // The logs stay out of the runner's sight, which would read them all into memory.
        let host = Host::new(host, &[name]).env("SPROFILE_DIR", "soak-logs");
        host.env("HOST_SECONDS", (60 * minutes + 5).to_string()).spawn()
    };
    let running: Vec<_> = HOSTS.iter().copied().map(start).collect();
    let mut peaks = vec![[[0u64; 3]; 4]; HOSTS.len()];
    for reading in 0..READINGS {
        std::thread::sleep(Duration::from_secs(60 * minutes) / READINGS);
        for (host, peaks) in running.iter().zip(&mut peaks) {
            let quarter = &mut peaks[(4 * reading / READINGS) as usize];
            quarter.iter_mut().zip(read(host.pid())).for_each(|(peak, now)| *peak = now.max(*peak));
        }
    }
    let mut failed: Vec<&str> = Vec::new();
    for ((name, host), [_, early, _, late]) in HOSTS.iter().zip(running).zip(peaks) {
        let outcome = host.wait();
        print!("{name:<32}{}", outcome.status);
        let mut is_good = outcome.status.success() && outcome.stderr.is_empty();
        for (((unit, slack), early), late) in MEASURES.into_iter().zip(early).zip(late) {
            print!("{early:>8} ->{late:>6} {unit}");
            is_good &= late <= early + slack;
        }
        println!("{}", outcome.stderr);
        failed.extend((!is_good).then_some(*name));
    }
    assert!(failed.is_empty(), "{failed:?} crashed or grew");
}

pub fn once(host: &Path) {
    for name in HOSTS {
        let log = Host::new(host, &[name]).env("HOST_SECONDS", "3").run().log;
        println!("{name:<32}{} samples", log.rows.len());
        assert!(!log.rows.is_empty());
    }
}
