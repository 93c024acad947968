//! What the standard library lacks for Unix sockets.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

/// Waits until one of `sockets` can be read or has been closed, and says which.
pub(crate) fn readable<const N: usize>(sockets: [&dyn AsRawFd; N], timeout_ns: u64) -> [bool; N] {
    let mut polls = sockets.map(|socket| libc::pollfd {
        fd: socket.as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    });
    let timeout = super::time::spec(timeout_ns);
    // SAFETY: the pointers are valid for the call, with the length given.
    if unsafe { libc::ppoll(polls.as_mut_ptr(), N as _, &timeout, std::ptr::null()) } < 0 {
        // A call that is denied must not make its caller spin.
        std::thread::sleep(std::time::Duration::from_nanos(timeout_ns));
    }
    polls.map(|poll| poll.revents != 0)
}

/// Whether the other end runs as root, or as this process's real and effective user. So whoever
/// starts a setuid program does not own it.
pub(crate) fn is_from_owner_or_root(socket: &UnixStream) -> bool {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let (socket, mut len) = (socket.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: writes at most `len` bytes to `peer`; the other calls take no pointer.
    unsafe {
        let into = (&raw mut peer).cast();
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, into, &mut len) == 0
            && (peer.uid == 0 || peer.uid == libc::geteuid() && peer.uid == libc::getuid())
    }
}

/// Sends a short message without waiting, and without `SIGPIPE`.
pub(crate) fn send(socket: &UnixStream, bytes: &[u8]) -> std::io::Result<isize> {
    let flags = libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT;
    // SAFETY: reads only `bytes`.
    super::check(unsafe {
        libc::send(socket.as_raw_fd(), bytes.as_ptr().cast(), bytes.len(), flags)
    })
}
