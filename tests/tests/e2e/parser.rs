//! A real parser, with `perf` as the second opinion.

use sprofile_tests::{Host, Recording, assert_near};
use std::process::Command;

const PARSER: &str = env!("CARGO_BIN_EXE_parser");

fn check_roots(log: &Recording) {
    let (all, whole) =
        (log.cpu_samples().count(), log.cpu_samples().filter(|row| row.is_whole()).count());
    println!("{whole} of {all} stacks reach the root");
    assert!(all >= 300 && whole as f64 >= 0.995 * all as f64);
}

#[test]
fn stacks_reach_the_root() {
    check_roots(&Host::new(PARSER, &["2"]).run().log);
}

#[test]
#[ignore = "needs perf"]
fn with_perf_the_top_functions_agree() {
    let outcome =
        Host::new("perf", &["record", "-q", "-e", "cpu-clock", "-F", "997", "--", PARSER, "8"])
            .run();
    check_roots(&outcome.log);
    let mut script = Command::new("perf");
    script
        .args(["script", "--comms", "parser", "-F", "ip,sym,dso", "--no-demangle"])
        .current_dir(&outcome.dir);
    let script = String::from_utf8(script.output().unwrap().stdout).unwrap();
    // Only the program's own functions: time in the kernel goes to the user frame that entered it
    // in one profile and not in the other, and libc may have no symbols.
    let name = |line: &str| {
        format!(
            "{:#}",
            backtrace::SymbolName::new(line.split_whitespace().nth(1).unwrap().as_bytes())
        )
    };
    let theirs: Vec<String> =
        script.lines().filter(|line| line.ends_with(&format!("({PARSER})"))).map(name).collect();
    let ours: Vec<_> =
        outcome.log.cpu_samples().filter(|row| theirs.contains(&row.functions[0])).collect();
    let weight = |name: Option<&String>| {
        ours.iter()
            .filter(|row| name.is_none_or(|name| row.functions[0] == *name))
            .map(|row| row.sample.cpu_ns as f64)
            .sum::<f64>()
    };

    let mut counts = std::collections::BTreeMap::new();
    theirs.iter().for_each(|name| *counts.entry(name).or_insert(0) += 1);
    let mut top: Vec<(&String, usize)> = counts.into_iter().collect();
    top.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    assert!(ours.len() >= 500 && theirs.len() >= 2000);
    for &(name, count) in &top[..8] {
        let (expected, share) =
            (count as f64 / theirs.len() as f64, weight(Some(name)) / weight(None));
        let error =
            (expected * (1.0 - expected) * (1.0 / ours.len() as f64 + 1.0 / theirs.len() as f64))
                .sqrt();
        println!(
            "perf {:4.1}%  sprofile {:4.1}%  ± {:.1}  {name}",
            100.0 * expected,
            100.0 * share,
            100.0 * error
        );
        assert_near(name, share, expected, 4.5 * error);
    }
}
