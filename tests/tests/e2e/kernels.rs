//! What differs between kernels. The platforms step runs this on several, under an emulator.

use crate::host;
use sprofile_format::NoteKind;

#[test]
#[ignore = "needs root, and other kernels"]
fn no_call_is_interrupted_with_or_without_perf() {
    let is_old =
        std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap().starts_with("5.10.");
    for (label, denied) in [("allowed", None), ("denied", Some(libc::SYS_perf_event_open))] {
        let (mut calls, mut interrupted, mut samples, mut notes) = (0.0, 0.0, 0, String::new());
        while calls < 1500.0 {
            let mut host = host("no_eintr");
            if let Some(call) = denied {
                host = host.env("DENY", call.to_string()).env("ERRNO", "1");
            }
            // An emulator can be too slow to log every sample, which the recorder then says.
            let outcome = host.spawn().wait();
            assert!(outcome.status.success(), "{}", outcome.stderr);
            calls += outcome.number("calls");
            interrupted += outcome.number("interrupted");
            samples += outcome.log.cpu_samples().count();
            notes = outcome.log.notes_of(NoteKind::Degraded).join(" | ");
        }
        println!(
            "perf {label}: {interrupted} of {calls} calls interrupted, {samples} samples; {notes}"
        );
        assert_eq!(interrupted, 0.0);
        assert_eq!(notes.contains("CPU timers interrupt system calls"), is_old);
        let lacks_stacks = is_old && denied.is_some();
        assert_eq!(notes.contains("CPU time has no stacks"), lacks_stacks);
        assert!(if lacks_stacks { samples == 0 } else { samples > 100 });
    }
}
