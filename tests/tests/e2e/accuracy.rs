use crate::host;
use sprofile_format::Ending;
use sprofile_tests::{Row, assert_near, assert_share};

#[test]
fn cpu_split() {
    let log = host("cpu_split").run().log;
    let (total, samples) = (log.cpu(|_| true), log.cpu_samples().count());
    for (name, truth) in [("::half", 0.5), ("::three_tenths", 0.3), ("::one_fifth", 0.2)] {
        assert_share(name, log.cpu(|row| row.calls(name)) / total, truth, samples);
    }
    assert_eq!(log.cpu_samples().filter(|row| !row.is_whole()).count(), 0);
    assert_eq!(log.ending(), Ending::Exited);
    assert!(log.ticks.iter().all(|tick| {
        tick.memory
            .is_some_and(|memory| 0 < memory.resident && memory.resident < memory.virtual_size)
    }));
}

#[test]
fn totals() {
    let outcome = host("totals").run();
    let (log, worker) = (&outcome.log, |row: &Row| row.thread == "worker");
    let (cpu, ready) = (outcome.number("cpu"), outcome.number("ready"));
    let end = log.ticks.last().unwrap().time_ns as f64 / 1e9;
    let wait = outcome.number("slept") + 6.0 * end - outcome.number("parked at");
    println!(
        "cpu {:.3} of {cpu:.3}, ready {:.3} of {ready:.3}, wait {:.3} of {wait:.3}",
        log.cpu(worker),
        log.ready(worker),
        log.wait(worker)
    );
    assert_near("cpu", log.cpu(worker), cpu, 0.03 * cpu);
    // With many cores there is hardly any ready time.
    assert_near("ready", log.ready(worker), ready, 0.03 * ready.max(cpu));
    assert_near("wait", log.wait(worker), wait, 0.03 * wait);

    let host = log.ticks.iter().map(|tick| tick.cpu_ns).sum::<u64>() as f64 / 1e9;
    let own = log.ticks.iter().map(|tick| tick.profiler_ns).sum::<u64>() as f64 / 1e9;
    assert_near("samples against ticks", log.cpu(|_| true), host, 0.005 * host);
    assert_near("host and profiler", host + own, outcome.number("process"), 0.03 * host);
    assert!(own > 0.0 && log.rows.iter().all(|row| !row.thread.starts_with("sprofile")));
}

#[test]
fn short_waits() {
    let outcome = host("short_waits").run();
    let (short, long) = (outcome.number("short"), outcome.number("long"));
    let seen = outcome.log.wait(|row| row.syscall == "ppoll");
    assert_near("their share", seen / outcome.log.wait(|_| true), short / (short + long), 0.05);
}

#[test]
fn deep_stacks() {
    let log = host("deep_stacks").run().log;
    for (depth, is_whole) in [(2000, true), (5000, false)] {
        let rows = log.rows.iter().filter(|row| {
            row.within("bottom") && row.within(&format!("depth={depth}")) && row.calls("descend")
        });
        let (running, blocked): (Vec<&Row>, Vec<&Row>) =
            rows.partition(|row| row.syscall.is_empty());
        assert!(!running.is_empty() && !blocked.is_empty());
        for row in running.iter().chain(&blocked) {
            assert_eq!(row.is_whole(), is_whole);
            if is_whole {
                assert_eq!(
                    row.functions.iter().filter(|name| name.ends_with("descend")).count(),
                    depth
                );
            } else {
                assert_eq!(
                    (row.functions.len(), row.functions.last().unwrap().as_str()),
                    (4096 + 1, "[cut]")
                );
            }
        }
    }
}

#[test]
fn no_eintr() {
    let outcome = host("no_eintr").run();
    assert!(outcome.number("calls") > 3000.0 && outcome.log.cpu_samples().count() > 50);
    assert_eq!(outcome.number("interrupted"), 0.0);
}
