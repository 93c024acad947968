//! Checks a build that has no recorder, as on macOS and Windows. It should warn once, and succeed.

use std::time::Duration;

fn main() {
    for attempt in 0..2 {
        let profiler = sprofile::start(Duration::from_millis(10));
        let _c = sprofile::ctx!(attempt = attempt);
        assert!(matches!(profiler.stats().error, Some(sprofile::Error::Unsupported)));
        assert!(matches!(profiler.stop(), Err(sprofile::Error::Unsupported)));
    }
    assert!(!std::path::Path::new("logs").exists());
}
