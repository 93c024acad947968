use crate::host;
use sprofile_format::State;
use sprofile_tests::{Recording, Row, Running, assert_near};
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

const HELD: Duration = Duration::from_millis(1500);

fn is_stopped(row: &Row) -> bool {
    row.activity.state == State::Stopped
}

/// The index of the first tick after the stop.
fn first_after(log: &Recording) -> Option<usize> {
    let gap = log.ticks.windows(2).position(|pair| pair[1].time_ns - pair[0].time_ns > 900_000_000);
    Some(gap? + 1)
}

fn kill_once_logged(mut running: Running) -> Recording {
    running.until_logged(|log| first_after(log).is_some_and(|at| log.ticks.len() > at + 3));
    running.signal(libc::SIGKILL);
    running.wait().log
}

fn read(task: &Path, leaf: &str) -> String {
    fs::read_to_string(task.join(leaf)).unwrap()
}

fn sampler_of(running: &Running) -> PathBuf {
    let tasks = fs::read_dir(format!("/proc/{}/task", running.pid())).unwrap();
    let mut tasks = tasks.map(|task| task.unwrap().path());
    tasks.find(|task| read(task, "comm").ends_with("sample\n")).unwrap()
}

/// The log of a host that was stopped once, and for how many seconds.
fn stop_once(name: &str) -> (Recording, f64) {
    let mut running = host(name).spawn();
    running.until_logged(|log| log.wall(|_| true) > 0.0);
    let began = Instant::now();
    running.signal(libc::SIGSTOP);
    sleep(HELD);
    running.signal(libc::SIGCONT);
    let stopped = began.elapsed().as_secs_f64();
    (kill_once_logged(running), stopped)
}

#[test]
fn stopped_and_continued() {
    let (log, stopped) = stop_once("works_forever");
    assert_near("stopped", log.wait(is_stopped), stopped, 0.25);
    // The gap is not made up with a burst of ticks.
    let after = first_after(&log).unwrap();
    assert!(log.ticks[after + 3].time_ns - log.ticks[after].time_ns >= 20_000_000);
}

#[test]
fn a_stop_is_no_wait_of_threads_that_exit_or_idle() {
    let (log, stopped) = stop_once("leavers_and_idlers");
    let until_continued = log.ticks[first_after(&log).unwrap()].time_ns - log.ticks[0].time_ns;
    let moving = until_continued as f64 / 1e9 - stopped;
    for name in (0..8).map(|index| format!("leaver {index}")) {
        let wait = log.wait(|row| row.thread == name && !is_stopped(row));
        assert!(wait > 0.0 && wait < moving + 0.25, "{name} waited {wait} s of {moving}");
    }
    for name in (0..100).map(|index| format!("idler {index}")) {
        assert_near(&name, log.wait(|row| row.thread == name && is_stopped(row)), stopped, 0.25);
    }
}

#[test]
fn stopped_in_the_middle_of_a_tick() {
    let mut running = host("pollers").spawn();
    running.until_logged(|log| log.wall(|_| true) > 0.0);
    let (sampler, mut stopped) = (sampler_of(&running), 0.0);
    let sleeps = [libc::SYS_futex, libc::SYS_restart_syscall].map(|call| format!("{call} "));
    running.until(|running| {
        let began = Instant::now();
        running.signal(libc::SIGSTOP);
        while !read(&sampler, "status").contains("(stopped)") {
            assert!(began.elapsed() < 60 * HELD, "the sampler does not stop");
            sleep(Duration::from_micros(200));
        }
        let call = read(&sampler, "syscall");
        let is_awake = !call.starts_with("running") && !sleeps.iter().any(|s| call.starts_with(s));
        let began = Instant::now();
        if is_awake {
            sleep(HELD);
        }
        running.signal(libc::SIGCONT);
        // The other tries are too brief to be noticed, unless this thread is starved.
        stopped += Some(began.elapsed().as_secs_f64()).filter(|&time| time > 0.1).unwrap_or(0.0);
        is_awake
    });
    let log = kill_once_logged(running);
    let names = log.rows.iter().map(|row| &row.thread);
    let threads: BTreeSet<_> =
        names.filter(|name| name.starts_with("poller ") || *name == "host").collect();
    assert_eq!(threads.len(), 9);
    let ended = log.ticks[first_after(&log).unwrap()].time_ns;
    for thread in threads {
        let its = |row: &Row| &row.thread == thread && is_stopped(row);
        assert_near("stopped", log.wait(its), stopped, 0.25);
        // Like any sample, it is dated at the end of the time that it stands for.
        assert!(log.wait(|row| its(row) && row.sample.end_ns >= ended) > HELD.as_secs_f64() - 0.25);
    }
}

#[test]
fn a_stalled_sampler_is_not_a_stopped_process() {
    let log = host("stalled_sampler").run().log;
    assert!(first_after(&log).is_some(), "the sampler was not held up");
    assert!(log.wait(is_stopped) < 0.25 && log.wall(|row| row.thread == "poller") > 1.45);
}
