//! Programs that lack symbols, sizes or unwind tables.

use crate::names::{merge, names};
use crate::record::record;
use serde_json::Value;
use sprofile_format::NoteKind;
use sprofile_tests::{Outcome, Row};
use std::path::{Path, PathBuf};
use std::process::Command;

fn build(out: &Path, flags: &[&str]) -> PathBuf {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/programs/stripped.rs");
    let mut rustc = Command::new("rustc");
    rustc.args([source, "--edition=2024", "-O", "-Dwarnings", "-Cstrip=debuginfo"]).args(flags);
    assert!(rustc.arg("--out-dir").arg(out).status().unwrap().success());
    out.join("stripped")
}

fn recorded(program: &Path) -> Outcome {
    record(&["--interval", "2ms"], &[program.to_str().unwrap()]).spawn().wait()
}

#[track_caller]
fn check_callers(outcome: &Outcome, path: &[&str]) {
    let rows = Vec::from_iter(outcome.log.cpu_samples().filter(|row| row.functions[0] == path[0]));
    let is_right = |row: &&Row| row.is_whole() && row.functions[..path.len()] == *path;
    assert!(rows.len() >= 10 && rows.iter().all(is_right), "{rows:#?}");
}

#[test]
fn assembly_is_named_and_a_stripped_function_is_one_row() {
    let out = tempfile::tempdir().unwrap();
    let (program, stripped) = (build(out.path(), &[]), out.path().join("app"));
    let outcome = recorded(&program);
    check_callers(&outcome, &["mix_rounds", "stripped::seal_blocks", "stripped::main"]);
    assert_eq!(outcome.log.notes_of(NoteKind::Degraded), [""; 0]);

    let strip = Command::new("strip").arg(&program).arg("-o").arg(&stripped).status();
    assert!(strip.unwrap().success());
    let outcome = recorded(&stripped);
    let symbols = String::from_utf8(Command::new("nm").arg(&program).output().unwrap().stdout);
    let symbols = symbols.unwrap();
    let line = symbols.lines().find(|line| line.contains("long_function")).unwrap();
    let start = u64::from_str_radix(&line[..16], 16).unwrap();
    let hot = Vec::from_iter(outcome.log.cpu_samples().map(|row| row.addresses[0]));
    assert!(hot.iter().filter(|&&address| address != start).count() > 50);
    let top = |options: &str| names(&merge(&outcome, &format!("top{options}"))["rows"]);
    assert_eq!(top("")[0], format!("app+{start:#x}"));
    let named = top(&format!(" --symbols {}", program.display()));
    assert_eq!(named[..2], ["stripped::long_function", "mix_rounds"]);
    let waits = merge(&outcome, "waits").to_string();
    assert!(waits.contains("\"sleep\"") && waits.contains("\"pipe\""), "{waits}");
}

#[test]
fn stripped_runs_are_compared_by_function_only_within_one_build() {
    let outs = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let run = |program: &Path| {
        let stripped = program.with_file_name("app");
        assert!(
            Command::new("strip").arg(program).arg("-o").arg(&stripped).status().unwrap().success()
        );
        recorded(&stripped)
    };
    let old = build(outs[0].path(), &[]);
    let new = build(outs[1].path(), &["-Cforce-frame-pointers=yes", "-Coverflow-checks=yes"]);
    let (first, again, rebuilt) = (run(&old), run(&old), run(&new));
    let largest = |after: &Outcome, options: &str| {
        let diff =
            merge(after, &format!("diff{options} {}", first.dir.path().join("logs").display()));
        let size = |row: &&Value| row["total"]["before"].as_f64().unwrap() as u64;
        let row = diff["rows"].as_array().unwrap().iter().max_by_key(size).unwrap();
        assert!(row["total"]["after"].as_f64().unwrap() > 0.0, "{diff}");
        row["name"].as_str().unwrap().to_owned()
    };
    assert!(largest(&again, "").starts_with("app+0x"));
    assert_eq!(largest(&rebuilt, ""), "app [rebuilt, no symbols]");
    let symbols = format!(" --symbols {} --symbols {}", old.display(), new.display());
    assert_eq!(largest(&rebuilt, &symbols), "stripped::long_function");
}

/// As `panic = "abort"` does before Rust 1.92.
#[test]
fn a_program_without_unwind_tables() {
    let out = tempfile::tempdir().unwrap();
    let outcome = recorded(&build(out.path(), &["-Cpanic=abort", "-Cforce-unwind-tables=no"]));
    check_callers(&outcome, &["stripped::long_function", "stripped::main"]);
    check_callers(&outcome, &["mix_rounds", "stripped::seal_blocks", "stripped::main"]);
}
