//! Hosts whose logs, or whose right to their folder, are taken away.

use sprofile::ctx;
use sprofile_tests::work::*;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::thread::sleep;
use std::time::Instant;

fn lose_the_folder() {
    // SAFETY: these take no pointer, and only lower this process's privileges.
    unsafe {
        match std::env::var("WAY").unwrap().as_str() {
            "chroot" => std::os::unix::fs::chroot("jail").unwrap(),
            _ if libc::geteuid() == 0 => assert_eq!(libc::setuid(65534), 0),
            _ => fs::set_permissions("logs", PermissionsExt::from_mode(0o500)).unwrap(),
        }
    }
}

/// Loses the folder straight after `start`, and then writes about 1 KB a round.
pub fn loses_the_folder() {
    fs::create_dir("jail").unwrap();
    let profiler = start(config(2));
    lose_the_folder();
    let rounds = std::env::var("ROUNDS").unwrap().parse().unwrap();
    let (before, mut rng) = (thread_cpu(), fastrand::Rng::with_seed(1));
    for round in 0..rounds {
        let _round = ctx!(round = round);
        let _c = [(); 5].map(|()| ctx!((0..250).map(|_| rng.alphanumeric()).collect::<String>()));
        profiler.snapshot().unwrap();
    }
    crate::resources::work_then_wait();
    fact("cpu", (thread_cpu() - before).as_secs_f64());
    profiler.stop().unwrap();
    fact("written", profiler.stats().bytes_written);
    fact("degraded", profiler.stats().degraded.join(" | "));
}

/// Does to its own log what logrotate does, at a moment when much time is in no sample yet.
pub fn is_rotated() {
    let (began, before) = (Instant::now(), thread_cpu());
    let profiler = start(config(1000));
    for round in 0..3 {
        burn(ms(100));
        sleep(ms(100));
        profiler.flush().unwrap();
        let (path, copy) = (profiler.stats().path.unwrap(), format!("logs/old-{round}.sprof"));
        match std::env::var("WAY").unwrap().as_str() {
            "copytruncate" => fs::copy(&path, copy).and(fs::write(&path, "")).unwrap(),
            _ => fs::rename(&path, copy).unwrap(),
        }
    }
    burn(ms(100));
    profiler.stop().unwrap();
    fact("wall", began.elapsed().as_secs_f64());
    fact("cpu", (thread_cpu() - before).as_secs_f64());
}

/// Exits at once.
pub fn brief_job() {
    start(config(100));
}
