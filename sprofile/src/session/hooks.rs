//! The process's one current profiler, and what happens to it on exit and fork.

use super::Session;
use super::control::PATIENCE;
use crate::annotate::follow::{counts, notices};
use crate::annotate::stacks::SAMPLE_LANES;
use crate::os::{self, Leaked, loader};
use parking_lot::Mutex;
use sprofile_format::Ending;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// A forked child makes its own, since a thread that it does not have may hold its parent's lock.
pub(super) struct ThisProcess {
    pid: u32,
    pub current: Mutex<Option<Arc<Session>>>,
}

static THIS: Leaked<ThisProcess> = Leaked::none();

impl ThisProcess {
    pub fn get() -> Option<&'static Self> {
        // The id is checked too, since a bare `clone` runs no fork hook.
        THIS.get().filter(|this| this.pid == std::process::id())
    }

    pub fn get_or_create() -> &'static Self {
        loop {
            let old = THIS.get();
            if let Some(this) = Self::get() {
                return this;
            }
            let new =
                Box::leak(Box::new(Self { pid: std::process::id(), current: Mutex::new(None) }));
            THIS.replace(old, new);
        }
    }
}

pub(super) fn current() -> Option<Arc<Session>> {
    ThisProcess::get()?.current.try_lock_for(PATIENCE)?.clone()
}

/// Children inherit these, so once is enough.
pub(super) fn install() {
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    if !INSTALLED.swap(true, Relaxed) {
        loader::pin_ourselves();
        os::at_fork(
            Some(loader::before_fork),
            Some(loader::after_fork_in_parent),
            Some(after_fork),
        );
        os::handler::watch_forks();
        os::at_exit(at_exit);
    }
}

extern "C" fn after_fork() {
    THIS.set(None);
    SAMPLE_LANES.set(None);
    notices::forget_after_fork();
    counts::forget_after_fork();
    crate::annotate::follow::awaits::set_window(0);
    crate::capture::allocator::records::forget_after_fork();
    loader::after_fork_in_child();
}

extern "C" fn at_exit() {
    let _ = current().map(|session| session.end(Ending::Exited));
}
