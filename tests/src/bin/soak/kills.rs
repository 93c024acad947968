//! A killed host's log must read, and lack at most the last second.

use sprofile_format::DamageKind;
use sprofile_tests::Host;
use std::path::Path;
use std::time::{Duration, SystemTime};

const AT_ONCE: u64 = 5;

/// Returns how much time the log lacks.
fn kill_once(host: &Path, life: Duration) -> Duration {
    let mut running = Host::new(host, &["works_forever"]).spawn();
    running.until_printed("ready");
    std::thread::sleep(life);
    let killed = SystemTime::now();
    running.signal(libc::SIGKILL);
    let log = running.wait().log;
    assert!(log.damage.iter().all(|damage| damage.kind == DamageKind::Torn), "{:?}", log.damage);
    let recorded = SystemTime::UNIX_EPOCH + Duration::from_nanos(log.epochs.last().unwrap().2);
    killed.duration_since(recorded).unwrap_or_default()
}

pub fn run(host: &Path, count: u64) {
    let mut lacking: Vec<Duration> = std::thread::scope(|scope| {
        let killer = |first| {
            let life =
                |seed| Duration::from_micros(fastrand::Rng::with_seed(seed).u64(..2_000_000));
            scope.spawn(move || {
                (first..count)
                    .step_by(AT_ONCE as usize)
                    .map(|seed| kill_once(host, life(seed)))
                    .collect::<Vec<_>>()
            })
        };
        let killers: Vec<_> = (0..AT_ONCE).map(killer).collect();
        killers.into_iter().flat_map(|killer| killer.join().unwrap()).collect()
    });
    lacking.sort();
    let (median, worst) = (lacking[lacking.len() / 2], lacking[lacking.len() - 1]);
    println!("{} logs read; the median lacks {median:.0?}, the worst {worst:.0?}", lacking.len());
    assert!(worst <= Duration::from_secs(1));
}
