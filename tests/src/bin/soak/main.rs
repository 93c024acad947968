//! Long runs that are no part of the tests.
//!
//! ```text
//! cargo build --release -p sprofile-tests
//! target/release/soak hosts [MINUTES]   every hostile host at once, at a 1 ms interval
//! target/release/soak once              each of them for 3 seconds, as for a sanitizer
//! target/release/soak kills [COUNT]     SIGKILL at random moments
//! ```

#[cfg(target_os = "linux")]
mod hosts;
#[cfg(target_os = "linux")]
mod kills;

#[cfg(not(target_os = "linux"))]
fn main() {}

#[cfg(target_os = "linux")]
fn main() {
    let host = std::env::current_exe().unwrap().with_file_name("host");
    let amount = std::env::args().nth(2).map(|amount| amount.parse().expect("a whole number"));
    match std::env::args().nth(1).as_deref() {
        Some("hosts") => hosts::run(&host, amount.unwrap_or(20)),
        Some("once") => hosts::once(&host),
        Some("kills") => kills::run(&host, amount.unwrap_or(500)),
        _ => panic!("usage: soak hosts [MINUTES] | soak once | soak kills [COUNT]"),
    }
}
