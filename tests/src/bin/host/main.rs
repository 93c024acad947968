//! Programs with a known truth. `host NAME` runs one; `tests/e2e` has the test of the same name.

#[cfg(target_os = "linux")]
mod accuracy;
#[cfg(target_os = "linux")]
mod contexts;
#[cfg(target_os = "linux")]
mod waits;

fn main() {
    #[cfg(target_os = "linux")]
    sprofile_tests::scenarios! {
        accuracy: cpu_split totals short_waits deep_stacks no_eintr;
        contexts: every_form unsampled_contexts hung_call misused_guards;
        waits: every_wait;
    }
}
