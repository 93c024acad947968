//! The host must end well, and its log must not lie.

use crate::{compile_c, host};
use sprofile_format::Ending;
use sprofile_tests::{Host, Recording, Row};
use std::path::Path;

fn survives(scenario: &str) -> Recording {
    let log = host(scenario).run().log;
    assert!(log.cpu_samples().count() >= 5, "{scenario} was hardly sampled");
    log
}

#[test]
fn vdso_loop() {
    let log = survives("vdso_loop");
    assert_eq!(log.cpu_samples().find(|row| !row.is_whole()).map(|row| &row.functions), None);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn wrong_unwind_data() {
    let log = survives("wrong_unwind_data");
    let liars: Vec<&Row> =
        log.cpu_samples().filter(|row| row.functions[0].starts_with("claims_")).collect();
    // A whole stack is possible only in the instructions before the lie begins.
    assert!(
        liars.iter().all(|row| row.functions.len() == 2 || row.calls("wrong_unwind_data")),
        "{liars:#?}"
    );
    assert!(liars.iter().filter(|row| !row.is_whole()).count() >= 5);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn junk_coroutines() {
    let log = survives("junk_coroutines");
    assert!(
        log.cpu_samples()
            .any(|row| row.functions[0] == "claims_a_frame_pointer" && !row.is_whole())
    );
}

/// The handler then reads in place, so a wrong address would be fatal.
#[test]
#[cfg(target_arch = "x86_64")]
fn bad_stacks_without_process_vm_readv() {
    for scenario in ["wrong_unwind_data", "junk_coroutines", "own_handler_on_alternate_stack"] {
        let denied = host(scenario).env("DENY", libc::SYS_process_vm_readv.to_string());
        assert!(denied.env("ERRNO", "1").run().log.cpu_samples().count() >= 5);
    }
}

#[test]
fn busy_runtime() {
    survives("busy_runtime");
}

#[test]
fn errno_is_kept() {
    // With this call denied, the handler's own calls fail.
    let denied =
        host("errno_is_kept").env("DENY", libc::SYS_process_vm_readv.to_string()).env("ERRNO", "1");
    assert!(denied.run().log.cpu_samples().count() >= 5);
}

#[test]
fn endless_novelty() {
    let log = host("endless_novelty").env("HOST_SECONDS", "4").run().log;
    // Each sample brings about a thousand new stacks, and an epoch holds under 90,000.
    let samples = log.cpu_samples().count();
    assert!(
        samples >= 20 && log.epochs.len() >= samples / 200,
        "{samples} samples in {} epochs",
        log.epochs.len()
    );
}

#[test]
fn forks_and_flushes() {
    let log = host("forks_and_flushes").run().log;
    assert!(
        log.rows.iter().any(|row| row.within("parent"))
            && !log.rows.iter().any(|row| row.within("child"))
    );
    assert_eq!(log.epochs.iter().filter(|(_, ending, _)| *ending != Ending::Continued).count(), 1);
}

#[test]
fn guards_in_destructors() {
    let log = survives("guards_in_destructors");
    // A reused buffer starts empty.
    assert!(
        log.rows
            .iter()
            .all(|row| row.contexts.iter().filter(|context| *context == "held").count() <= 1)
    );
}

#[test]
fn nearly_full_stacks() {
    assert!(
        survives("nearly_full_stacks")
            .cpu_samples()
            .any(|row| row.calls("spin_at") && row.is_whole())
    );
}

#[test]
fn own_handler_on_alternate_stack() {
    let log = survives("own_handler_on_alternate_stack");
    let inside: Vec<&Row> = log.cpu_samples().filter(|row| row.calls("spin_at")).collect();
    assert!(!inside.is_empty());
    assert!(inside.iter().all(|row| row.is_whole() && row.calls("host::main")));
}

#[test]
fn closes_descriptors() {
    assert_eq!(survives("closes_descriptors").files.len(), 1);
    let denying =
        |scenario, calls: String| host(scenario).env("DENY", calls).env("ERRNO", "38").run().log;
    assert_eq!(denying("closes_descriptors", libc::SYS_close_range.to_string()).files.len(), 1);
    // Without descriptors of its own, the profiler has to notice.
    let both = format!("{},{}", libc::SYS_close_range, libc::SYS_unshare);
    assert_eq!(denying("closes_descriptors_between_ticks", both).files.len(), 2);
}

#[test]
#[ignore = "slow"]
fn slow_starts_and_stops() {
    assert!(host("starts_and_stops").run().number("cycles") >= 2000.0);
}

fn loader(dir: &Path, arguments: &[&str]) -> Host {
    let library = std::env::current_exe().unwrap().with_file_name("libsprofile_tests.so");
    Host::new(dir.join("loader"), &[&[library.to_str().unwrap()], arguments].concat())
}

#[test]
#[ignore = "slow"]
fn slow_in_a_plugin_the_handler_never_allocates() {
    let dir = tempfile::tempdir().unwrap();
    compile_c("loader.c", &dir.path().join("loader"), &["-pthread", "-ldl"]);
    let sampled = |_| {
        let log = loader(dir.path(), &[]).run().log;
        usize::from(
            log.cpu_samples().any(|row| row.calls("churn_heap"))
                && log.cpu(|row| row.within("in plugin")) > 0.0,
        )
    };
    assert!((0..200).map(sampled).sum::<usize>() >= 50);
}

#[test]
fn in_a_plugin_the_process_ends_with_its_last_thread() {
    let dir = tempfile::tempdir().unwrap();
    compile_c("loader.c", &dir.path().join("loader"), &["-pthread", "-ldl"]);
    let outcome = loader(dir.path(), &["pthread_exit"]).run();
    assert_eq!(
        (outcome.stdout.as_str(), outcome.log.ending()),
        ("left in the buffer until exit\n", Ending::Exited)
    );
    assert!(outcome.log.wait(|row| row.calls("outlive_main") && row.is_whole()) > 0.1);
    assert!(outcome.log.cpu(|row| row.calls("outlive_main") && row.is_whole()) > 0.05);
}
