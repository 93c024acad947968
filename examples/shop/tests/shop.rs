//! Having a test here also makes `cargo test` build the shop, for the end-to-end tests.

use std::process::Command;

#[test]
fn an_unknown_option_is_refused_with_the_usage() {
    let output = Command::new(env!("CARGO_BIN_EXE_shop"))
        .arg("--merge")
        .env_remove("DEBUGINFOD_URLS")
        .output()
        .unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8(output.stderr).unwrap().contains("usage: shop [--no-merge]"));
}
