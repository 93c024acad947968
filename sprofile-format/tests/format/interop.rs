//! Other readers of the format.

use crate::frozen::{V1, V1_AWAITS, V1_COUNTS, V1_LATER, V1_WAKERS, V1_WIDE};
use crate::model::Model;
use crate::view::view;
use std::io::Write;
use std::process::{Command, Output, Stdio};

fn run(command: &mut Command, input: &[u8]) -> Output {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    child.wait_with_output().unwrap()
}

#[test]
#[ignore = "needs zstd"]
fn zstd_accepts_logs() {
    let mut log = [Model::new(1, 20).log, V1.to_vec()].concat();
    assert!(run(Command::new("zstd").arg("-qt"), &log).status.success());
    *log.last_mut().unwrap() ^= 1;
    assert!(!run(Command::new("zstd").arg("-qqt"), &log).status.success());
}

#[test]
#[ignore = "needs python3 with zstandard"]
fn a_reader_that_follows_the_spec_agrees() {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut log = [V1, V1_WIDE, V1_LATER, V1_COUNTS, V1_AWAITS, V1_WAKERS].concat();
    for seed in 0..400 {
        let mut part = if seed < 200 { Model::new(seed, 6).log } else { V1.to_vec() };
        for _ in 0..seed % 4 {
            let at = rng.usize(..part.len());
            part[at] ^= rng.u8(1..);
        }
        part.truncate(part.len() - rng.usize(..2) * rng.usize(..part.len()));
        log.extend(part);
    }
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/reader.py");
    let output = run(Command::new("python3").arg(script).env("PYTHONUTF8", "1"), &log);
    assert!(output.status.success());
    let (theirs, ours) = (String::from_utf8(output.stdout).unwrap(), view(&log).lines);
    theirs.lines().zip(&ours).for_each(|(theirs, ours)| assert_eq!(theirs, ours));
    assert_eq!(theirs.lines().count(), ours.len());
}
