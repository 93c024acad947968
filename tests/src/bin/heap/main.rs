//! Programs that use the allocator. `heap NAME` runs one; `tests/e2e/heap.rs` has its test.

#[cfg(target_os = "linux")]
mod checked;
#[cfg(target_os = "linux")]
mod hazards;
#[cfg(target_os = "linux")]
mod patterns;

fn main() {
    #[cfg(target_os = "linux")]
    sprofile_tests::scenarios! {
        patterns: known_patterns real_workload rotated_files gigabytes_a_second near_the_limit;
        hazards: traces_to_a_file every_allocation_sampled outside_a_run crowded_lanes failed_realloc;
    }
}

/// Waits until all so far is in the log, however busy the machine.
#[cfg(target_os = "linux")]
fn flush(profiler: &sprofile::Profiler) {
    while let Err(error) = profiler.flush() {
        assert!(matches!(error, sprofile::Error::TimedOut), "{error}");
    }
}
