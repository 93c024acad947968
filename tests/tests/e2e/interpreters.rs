use crate::{HOST, host};
use sprofile_tests::{Host, Recording, Row, assert_share, sibling};

#[test]
fn deep_logical_frames() {
    let log = host("deep_logical_frames").run().log;
    let inside = |row: &&Row| row.calls("logical::builtin") && row.is_whole();
    assert!(log.cpu(|row| inside(&row)) > 0.1 && log.wait(|row| inside(&row)) > 0.05);
    for row in log.rows.iter().filter(inside) {
        let start = row.functions.iter().position(|name| name == "even").unwrap();
        for (depth, pair) in row.functions[start..].chunks(2).take(3001).enumerate() {
            assert_eq!(pair, [["even", "odd"][depth % 2], "host::logical::evaluate"]);
        }
        assert!(row.functions[start + 6002].ends_with("deep_logical_frames"));
    }
}

#[test]
fn flat_logical_frames() {
    let mut running = host("flat_logical_frames").spawn();
    let expected: [&[&str]; 5] =
        [&["c", "b", "a"], &["c", "a"], &["[dropped]", "b", "b"], &["a"], &[]];
    for (step, expected) in expected.into_iter().enumerate() {
        let resting = |row: &&Row| row.within(&step.to_string()) && row.calls("nanosleep");
        running.until_logged(|log| log.rows.iter().any(|row| resting(&row)));
        let log = Recording::read(&running.dir().join("logs"));
        std::fs::write(running.dir().join("next"), "").unwrap();
        let row = log.rows.iter().find(resting).unwrap();
        let names = row.functions.iter().filter(|name| name.len() == 1 || *name == "[dropped]");
        assert_eq!(names.take(3).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn the_example_interpreter_has_its_scripts_shares() {
    let outcome = Host::new(sibling(HOST, "interpreter"), &[]).run();
    let logs = outcome.dir.path().join("logs");
    let merge = |options: &[&str]| {
        let mut merge = Host::new(sibling(HOST, "sprofile-merge"), options);
        merge.command.arg(&logs).arg("--no-symbols");
        merge.run().stdout
    };
    let folded = merge(&["--format", "folded", "-m", "cpu", "--hide", "^interpreter::call$"]);
    let time = |path: &str| -> f64 {
        let lines = folded.lines().filter(|line| line.contains(path));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    };
    let (whole, samples) = (time("interpreter::checksum"), outcome.log.cpu_samples().count());
    for (path, truth) in
        [("physics;collide", 0.3), ("draw", 0.2), ("draw;shade", 0.4), ("audio", 0.1)]
    {
        let share =
            time(&format!("interpreter::run;main;frame;{path};interpreter::checksum")) / whole;
        assert_share(path, share, truth, samples);
    }
    assert!(merge(&["top", "--by", "line", "-n", "0"]).contains("game.script:23"));
}

#[cfg(target_arch = "x86_64")]
mod jit {
    use super::*;

    /// The seconds of CPU and wait time with `name` between the right native frames.
    fn between_native_frames(log: &Recording, name: &str) -> (f64, f64) {
        let has_it = |row: &Row| {
            let expected = ["host::jit::helper", name, "host::jit::enter"];
            row.is_whole() && row.functions.windows(3).any(|three| three == expected)
        };
        (log.cpu(has_it), log.wait(has_it))
    }

    #[test]
    fn registered_code() {
        let outcome = host("registered_code").run();
        assert_eq!(
            (outcome.text("map"), outcome.facts("map").count()),
            (outcome.text("expected"), 3)
        );
        let log = &outcome.log;
        for name in ["first\ntier", "second tier", "trampoline"] {
            let (cpu, wait) = between_native_frames(log, name);
            assert!((0.1..0.2).contains(&cpu) && wait > 0.05, "{name}: {cpu} {wait}");
        }
        // Following its caller's frame pointer would reach the root, without the frames between.
        assert!(log.cpu(|row| row.calls("frameless")) > 0.1);
        assert!(log.rows.iter().all(|row| !(row.calls("frameless") && row.is_whole())));
    }

    #[test]
    fn growing_perf_map() {
        let log = host("growing_perf_map").run().log;
        for name in ["JS:~f a b.js:1", "JS:*f a b.js:1"] {
            let (cpu, _) = between_native_frames(&log, name);
            assert!((0.1..0.2).contains(&cpu), "{name}: {cpu}");
        }
    }
}
