//! `process_vm_readv` for qemu-user, which lacks it. The bytes go through a pipe, so that a bad
//! address is still an error and not a fault. Preloaded by `.ci/steps/platforms.sh`.

use std::ffi::c_void;

const PAGE: usize = 4096;

#[repr(C)]
struct Span {
    start: *mut c_void,
    len: usize,
}

unsafe extern "C" {
    fn pipe(ends: *mut [i32; 2]) -> i32;
    fn read(descriptor: i32, into: *mut c_void, len: usize) -> isize;
    fn write(descriptor: i32, from: *const c_void, len: usize) -> isize;
    fn close(descriptor: i32) -> i32;
}

/// # Safety
///
/// As for the system call, with one span to fill that has room for all the others.
#[unsafe(no_mangle)]
unsafe extern "C" fn process_vm_readv(
    _: i32,
    into: &Span,
    _: usize,
    from: *const Span,
    count: usize,
) -> isize {
    let (mut ends, mut done) = ([0; 2], 0);
    // SAFETY: only `into` is written, and the emulator checks each address that is read.
    unsafe {
        if pipe(&mut ends) != 0 {
            return -1;
        }
        'spans: for span in std::slice::from_raw_parts(from, count) {
            let mut offset = 0;
            while offset < span.len {
                let start = span.start.wrapping_byte_add(offset);
                let len = (span.len - offset).min(PAGE - start.addr() % PAGE);
                if write(ends[1], start, len) < 0 {
                    break 'spans;
                }
                read(ends[0], into.start.byte_add(done), len);
                (offset, done) = (offset + len, done + len);
            }
        }
        close(ends[0]);
        close(ends[1]);
    }
    if done == 0 { -1 } else { done as isize }
}
