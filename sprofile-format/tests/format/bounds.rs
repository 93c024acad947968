//! No input takes the reader past 256 MiB, or keeps it busy for long. Each is read by a child
//! process with its address space and CPU time capped.
#![cfg(target_os = "linux")]

use crate::raw::{self, chunk, column, marker, number, numbers, record, text};
use sprofile_format::{DamageKind, Item, Reader, limits};
use std::io::Write;
use std::process::{Command, Stdio};

const CHILD: &str = "SPROFILE_TEST_CHILD";

#[test]
#[ignore = "the child process of the other tests here"]
fn child() {
    if std::env::var_os(CHILD).is_none() {
        return;
    }
    let (mut reader, mut samples, mut corrupt) = (Reader::new(std::io::stdin()), 0, 0);
    while let Some(item) = reader.read().unwrap() {
        match item {
            Item::Batch(batch) => samples += batch.samples.len(),
            Item::Damage(damage) => corrupt += usize::from(damage.kind == DamageKind::Corrupt),
            _ => {}
        }
    }
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    eprintln!("{}", status.lines().find(|line| line.starts_with("VmPeak")).unwrap());
    println!("\nread {samples} {corrupt}");
}

/// The samples and the corrupt stretches in a log of these chunks.
fn read_capped(chunks: &[Vec<u8>]) -> (usize, usize) {
    let mut child = Command::new("sh")
        .args(["-c", r#"ulimit -v 262144 && ulimit -t 30 && exec "$0" "$@""#])
        .arg(std::env::current_exe().unwrap())
        .args(["--ignored", "--exact", "--nocapture", "bounds::child"])
        // A second malloc arena reserves 64 MiB that it does not use.
        .envs([(CHILD, "1"), ("MALLOC_ARENA_MAX", "1")])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let written = child.stdin.take().unwrap().write_all(&[marker(1), chunks.concat()].concat());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && written.is_ok(), "{}", output.status);
    let output = String::from_utf8(output.stdout).unwrap();
    let counts =
        output.lines().find_map(|line| line.strip_prefix("read ")?.split_once(' ')).unwrap();
    (counts.0.parse().unwrap(), counts.1.parse().unwrap())
}

/// A zstd frame that says that it holds `claimed` bytes, and expands to `blocks` times 128 KiB.
fn bomb(claimed: u64, blocks: usize) -> Vec<u8> {
    let head = [&[0x28, 0xB5, 0x2F, 0xFD, 0xC4, 0x58][..], &claimed.to_le_bytes()].concat();
    [head, [2, 0, 0x10, 0].repeat(blocks - 1), vec![3, 0, 0x10, 0], vec![0; 4]].concat()
}

#[test]
fn bombs_and_absurd_lengths_are_skipped() {
    let huge = u64::MAX >> 1;
    let bad = |record| chunk(1, &[record]);
    for input in [
        bomb(1 << 40, 1 << 18),
        bomb(1000, 1000),
        raw::compress(&vec![0; limits::CHUNK_BYTES + 1]),
        bad(numbers(&[11, huge])),
        bad(record(11, &numbers(&[1, huge]))),
        bad(record(4, &numbers(&[4, 1, huge]))),
        bad(record(2, &numbers(&[0, 0, 0, huge]))),
        bad(raw::stacks(u32::MAX.into(), &[1], &[])),
        bad(raw::stacks(4, &[1, 1], &[[u32::MAX.into(), 1]; 2])),
        bad(record(14, &column(limits::CHUNK_ROWS, &[0]))),
        bad([99, 0].repeat(limits::CHUNK_ROWS + 1)),
    ] {
        let good = |sequence| chunk(sequence, &[raw::sample(2, 1)]);
        assert_eq!(read_capped(&[good(0), input, good(2)]), (2, 1));
    }
}

/// Unchecked, each of these would ask for about 100 GB of work.
#[test]
fn work_that_yields_nothing_is_rationed() {
    let far_ids = chunk(0, &[raw::stacks(limits::STACKS as u64 - 1, &[1], &[])]);
    let headless = raw::compress(&vec![0; limits::CHUNK_BYTES]);
    for (input, copies) in [(bomb(4 << 20, 32), 25_000), (headless, 25_000), (far_ids, 4000)] {
        let (samples, corrupt) =
            read_capped(&[chunk(0, &[raw::sample(2, 1)]), input.repeat(copies)]);
        assert!(samples == 1 && corrupt > 0);
    }
}

/// Opens waits for `rows` threads from `first`, a second before the chunk's time.
fn waits(first: usize, rows: usize) -> Vec<u8> {
    let times = [numbers(&[rows as u64, 3999]), vec![0; rows - 1]].concat();
    let threads: Vec<u64> = (first as u64..).take(rows).collect();
    record(12, &[times, number(rows as u64), numbers(&threads), column(rows, &[1])].concat())
}

#[test]
fn malformed_chunks_do_not_pile_up_samples() {
    let bad = chunk(1, &[waits(0, 60_000), vec![99]]);
    assert_eq!(read_capped(&[chunk(0, &[]), bad.repeat(60)]), (0, 60));
}

#[test]
fn every_limit_at_once_fits() {
    const ROWS: usize = limits::CHUNK_ROWS - 1;
    let mut records = Vec::new();
    let mut fill = |tag, from: usize, to: usize, step, value: &[u8]| {
        for first in (from..to).step_by(step) {
            let rows = column(step.min(to - first), value);
            records.push(record(tag, &[number(first as u64), rows].concat()));
        }
    };
    let long = limits::TEXT_BYTES / limits::STRING_BYTES - 1;
    fill(4, 4, 4 + long, 63, &text(&vec![b'x'; limits::STRING_BYTES]));
    fill(4, 4 + long, limits::ENTRIES, ROWS, &[0]);
    fill(5, 2, limits::MODULES, ROWS, &text(b"abc"));
    fill(6, 4, limits::ENTRIES, ROWS, &[0]);
    (8..=10).for_each(|tag| fill(tag, 2, limits::ENTRIES, ROWS, &[0]));
    fill(20, 2, limits::REQUESTS, ROWS, &[0; 16]);
    for first in (4..limits::STACKS).step_by(ROWS - 1) {
        let count = (limits::STACKS - first).min(ROWS - 1);
        records.push(raw::stacks(first as u64, &vec![0; count], &vec![[0, first as u64]; count]));
    }
    let half = limits::CHUNK_ROWS / 2;
    records.extend((0..limits::OPEN_WAITS).step_by(half).map(|first| waits(first, half)));
    records.push(record(16, &[numbers(&[0, 0, 0]), text(&[b'n'; 56])].concat()).repeat(ROWS));
    records.push(record(14, &column(ROWS, &[0])));
    records.push(record(17, &[vec![0; 3], column(ROWS, &[0])].concat()));
    let mut noise = vec![0; limits::CHUNK_BYTES - 100];
    fastrand::Rng::with_seed(0).fill(&mut noise);
    records.extend(vec![record(99, &noise); 3]);
    records
        .push([record(11, &[vec![1], column(ROWS - 1, &[0])].concat()), record(19, &[2])].concat());

    let chunks: Vec<_> = (0..).zip(records).map(|(n, record)| chunk(n, &[record])).collect();
    assert_eq!(read_capped(&chunks), (limits::OPEN_WAITS + ROWS - 1, 0));
}

#[test]
fn too_many_open_waits_are_malformed() {
    let half = limits::CHUNK_ROWS / 2;
    let chunks: Vec<_> = (0..5).map(|n| chunk(n as u64, &[waits(n * half, half)])).collect();
    assert_eq!(read_capped(&chunks).1, 1);
}
