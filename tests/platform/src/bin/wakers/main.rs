//! Records waits whose wakers are known, in `logs/`, and prints how many the log has right.
//!
//! It fails if under 95% are, if any names a thread that had no part in it, or if the wrapper
//! changes a call. `ROUNDS` is how many times each kind waits, and `WAIT_US` for how long.
//! `wakers calls` only checks the calls, and `wakers chain` only records a chain.

#[cfg(target_os = "linux")]
mod calls;
#[cfg(target_os = "linux")]
mod chain;
#[cfg(target_os = "linux")]
mod jobs;
#[cfg(target_os = "linux")]
mod score;

#[cfg(all(target_os = "linux", not(feature = "wakers")))]
sprofile::__wrap_syscall!();

fn main() {
    #[cfg(target_os = "linux")]
    match std::env::args().nth(1).as_deref() {
        Some("chain") => chain::run(),
        Some("calls") => calls::check(),
        _ => score::run(),
    }
}
