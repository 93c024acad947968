//! Having a test here also makes `cargo test` build every example, for the end-to-end tests.

use std::process::Command;

#[test]
fn mine_finds_the_slow_file_in_the_sample_logs() {
    let logs = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/logs")).unwrap();
    let mut mine = Command::new(env!("CARGO_BIN_EXE_mine"));
    let output = mine.args(logs.map(|entry| entry.unwrap().path())).output().unwrap();
    assert!(output.status.success());
    assert!(String::from_utf8(output.stdout).unwrap().contains("promotions.csv"));
}
