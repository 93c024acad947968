//! Stands in front of libc's `syscall`, and reaches the definition that ours hides.
//!
//! All of it but [`find_next`] is safe in a signal handler, and works before that has run.

use libc::{c_long, c_void};
use std::arch::asm;
use std::ffi::CStr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

/// Another library's wrapper of `syscall`. While it is null, calls go straight to the kernel.
pub static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

/// Looks for another wrapper. libc's own function is passed over: on aarch64 it saves no return
/// address, so the stack of a thread that we had left blocked in it could not be found.
pub(crate) fn find_next() {
    if cfg!(target_feature = "crt-static") {
        return;
    }
    // SAFETY: the name is a C string, all zeros is a valid `Dl_info`, and `dladdr` gives a C string.
    // A failure must not show in the host's next `dlerror`.
    unsafe {
        let (next, mut found) =
            (libc::dlsym(libc::RTLD_NEXT, c"syscall".as_ptr()), std::mem::zeroed());
        if next.is_null() {
            libc::dlerror();
        } else if libc::dladdr(next, &mut found) != 0 && !found.dli_fname.is_null() {
            let path = CStr::from_ptr(found.dli_fname).to_bytes();
            let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
            if ![&b"libc.so"[..], b"ld-musl-"].iter().any(|libc| name.starts_with(libc)) {
                NEXT.store(next, Relaxed);
            }
        }
    }
}

/// Turns the kernel's error into libc's.
pub extern "C" fn fail(result: c_long) -> c_long {
    // SAFETY: libc's `errno` is valid for the thread's life.
    unsafe { *libc::__errno_location() = result.wrapping_neg() as i32 };
    -1
}

/// Makes a `futex` call as the hidden `syscall` would.
///
/// # Safety
///
/// The arguments must be valid for that call.
#[inline(always)]
pub(crate) unsafe fn futex([a, b, c, d, e, f]: [u64; 6]) -> c_long {
    // SAFETY: null, or a definition of `syscall`.
    let next: Option<unsafe extern "C-unwind" fn(c_long, ...) -> c_long> =
        unsafe { std::mem::transmute(NEXT.load(Relaxed)) };
    let result: c_long;
    // SAFETY: the caller vouches for the arguments, and the kernel changes only these registers.
    unsafe {
        if let Some(next) = next {
            return next(libc::SYS_futex, a, b, c, d, e, f);
        }
        #[cfg(target_arch = "x86_64")]
        asm!("syscall", inout("rax") libc::SYS_futex => result, in("rdi") a, in("rsi") b,
             in("rdx") c, in("r10") d, in("r8") e, in("r9") f, out("rcx") _, out("r11") _);
        // Giving up the link register makes the caller save it, where a walk can find it.
        #[cfg(target_arch = "aarch64")]
        asm!("svc 0", in("x8") libc::SYS_futex, inout("x0") a => result, in("x1") b, in("x2") c,
             in("x3") d, in("x4") e, in("x5") f, out("x30") _);
    }
    if (-4095..0).contains(&result) { fail(result) } else { result }
}

/// The body of `syscall`, for `global_asm` or `naked_asm`, between two lists of lines.
///
/// It is assembly because a call such as `clone` or `rt_sigreturn` must find the stack and the
/// registers as libc would leave them. Only `futex` goes on to Rust.
#[cfg(target_arch = "x86_64")]
#[doc(hidden)]
#[macro_export]
macro_rules! __syscall_body {
    ($asm:ident, [$($before:literal),*], [$($after:literal),*]) => {
        ::core::arch::$asm! {
            $($before,)* ".cfi_startproc", "endbr64",
            "cmp edi, 202", "je {futex}",
            "mov r11, [rip + {next}@GOTPCREL]", "mov r11, [r11]", "test r11, r11", "jz 2f", "jmp r11",
            "2:", "mov rax, rdi", "mov rdi, rsi", "mov rsi, rdx", "mov rdx, rcx", "mov r10, r8",
            "mov r8, r9", "mov r9, [rsp + 8]", "syscall", "cmp rax, -4095", "jae 3f", "ret",
            "3:", "mov rdi, rax", "jmp {fail}",
            ".cfi_endproc", $($after,)*
            futex = sym $crate::__wrappers::futex,
            next = sym $crate::__wrappers::NEXT,
            fail = sym $crate::__wrappers::fail,
        }
    };
}

/// As for x86_64.
#[cfg(target_arch = "aarch64")]
#[doc(hidden)]
#[macro_export]
macro_rules! __syscall_body {
    ($asm:ident, [$($before:literal),*], [$($after:literal),*]) => {
        ::core::arch::$asm! {
            $($before,)* ".cfi_startproc", "hint 34",
            "cmp w0, 98", "b.ne 4f", "b {futex}",
            "4:", "adrp x16, :got:{next}", "ldr x16, [x16, :got_lo12:{next}]", "ldr x16, [x16]",
            "cbz x16, 2f", "br x16",
            "2:", "mov w8, w0", "mov x0, x1", "mov x1, x2", "mov x2, x3", "mov x3, x4", "mov x4, x5",
            "mov x5, x6", "mov x6, x7", "svc 0", "cmn x0, 4095", "b.cs 3f", "ret",
            "3:", "b {fail}",
            ".cfi_endproc", $($after,)*
            futex = sym $crate::__wrappers::futex,
            next = sym $crate::__wrappers::NEXT,
            fail = sym $crate::__wrappers::fail,
        }
    };
}
