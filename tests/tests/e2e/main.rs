//! Runs host programs under the profiler, and compares their logs with the truth.
#![cfg(target_os = "linux")]

mod accuracy;
mod contexts;
mod questions;
mod waits;

use sprofile_tests::Host;

const HOST: &str = env!("CARGO_BIN_EXE_host");

fn host(scenario: &str) -> Host {
    Host::new(HOST, &[scenario])
}
