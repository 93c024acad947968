//! The calls with which a process gives up its rights, and so perhaps that to the log's folder.

use crate::next::keeping_errno;
use crate::process::{Text, without_our_threads};
use crate::recorder;
use libc::{c_int, gid_t, size_t, uid_t};

wrap! {
    fn setuid(user: uid_t) -> c_int { on_every_thread(setuid) }
    fn seteuid(user: uid_t) -> c_int { on_every_thread(seteuid) }
    fn setreuid(real: uid_t, effective: uid_t) -> c_int { on_every_thread(setreuid) }
    fn setresuid(real: uid_t, effective: uid_t, saved: uid_t) -> c_int { on_every_thread(setresuid) }
    fn setgid(group: gid_t) -> c_int { on_every_thread(setgid) }
    fn setegid(group: gid_t) -> c_int { on_every_thread(setegid) }
    fn setregid(real: gid_t, effective: gid_t) -> c_int { on_every_thread(setregid) }
    fn setresgid(real: gid_t, effective: gid_t, saved: gid_t) -> c_int { on_every_thread(setresgid) }
    fn setgroups(count: size_t, groups: *const gid_t) -> c_int { on_every_thread(setgroups) }
    fn initgroups(user: Text, group: gid_t) -> c_int { on_every_thread(initgroups) }

    fn chroot(path: Text) -> c_int {
        keeping_errno(recorder::open_log);
        chroot()
    }
}

/// glibc makes these calls on every thread, and aborts if they succeed on only some. Capabilities
/// belong to a thread, so a caller that has changed its own makes the call without our threads.
fn on_every_thread(call: impl Fn() -> c_int) -> c_int {
    if keeping_errno(has_usual_capabilities) {
        keeping_errno(recorder::open_log);
        return call();
    }
    without_our_threads(call)
}

/// Whether this thread may change ids just if it is root's, as when it has never called `capset`.
fn has_usual_capabilities() -> bool {
    const VERSION_3: u32 = 0x2008_0522;
    const SETGID_AND_SETUID: u32 = 1 << 6 | 1 << 7;
    let (mut header, mut sets) = ([VERSION_3, 0], [0u32; 6]);
    // SAFETY: these have the layouts of `capget`'s header and of its two triples of sets.
    let (result, user) = unsafe {
        (libc::syscall(libc::SYS_capget, header.as_mut_ptr(), sets.as_mut_ptr()), libc::geteuid())
    };
    result != 0 || sets[0] & SETGID_AND_SETUID == if user == 0 { SETGID_AND_SETUID } else { 0 }
}
