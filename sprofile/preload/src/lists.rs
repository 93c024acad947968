//! `execl`, `execlp` and `execle`, whose calls to `execve` inside libc we would not see.
//!
//! Stable Rust cannot define a variadic function. So each is a stub that stores the arguments that
//! came in registers just below those on the stack, where together they make an array.

use crate::process::{Text, Texts, execv, execve, execvp};
use libc::c_int;
use std::arch::naked_asm;

/// Defines `$name(first, ...)` as `$with_array(first, array)`.
macro_rules! variadic {
    ($name:ident, $with_array:ident) => {
        // SAFETY: the code keeps the C calling convention, and leaves the stack as it found it.
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            naked_asm!(
                ".cfi_startproc",
                // The return address is in the array's way, so the last register takes its place.
                "sub rsp, 40",
                ".cfi_def_cfa_offset 48",
                "mov rax, [rsp + 40]",
                "mov [rsp], rax",
                ".cfi_offset rip, -48",
                "mov [rsp + 8], rsi",
                "mov [rsp + 16], rdx",
                "mov [rsp + 24], rcx",
                "mov [rsp + 32], r8",
                "mov [rsp + 40], r9",
                "lea rsi, [rsp + 8]",
                "call {}",
                "mov rcx, [rsp]",
                "mov [rsp + 40], rcx",
                "add rsp, 40",
                ".cfi_def_cfa_offset 8",
                ".cfi_offset rip, -8",
                "ret",
                ".cfi_endproc",
                sym $with_array
            );
            #[cfg(target_arch = "aarch64")]
            naked_asm!(
                ".cfi_startproc",
                "stp x30, x1, [sp, #-64]!",
                ".cfi_def_cfa_offset 64",
                ".cfi_offset x30, -64",
                "stp x2, x3, [sp, #16]",
                "stp x4, x5, [sp, #32]",
                "stp x6, x7, [sp, #48]",
                "add x1, sp, #8",
                "bl {}",
                "ldr x30, [sp], #64",
                ".cfi_def_cfa_offset 0",
                ".cfi_restore x30",
                "ret",
                ".cfi_endproc",
                sym $with_array
            );
        }
    };
}

variadic!(execl, by_path);
variadic!(execlp, by_name);
variadic!(execle, with_variables);

unsafe extern "C" fn by_path(path: Text, arguments: Texts) -> c_int {
    // SAFETY: the caller of `execl` ends its list with a null, as `execv` needs.
    unsafe { execv(path, arguments) }
}

unsafe extern "C" fn by_name(file: Text, arguments: Texts) -> c_int {
    // SAFETY: as above.
    unsafe { execvp(file, arguments) }
}

unsafe extern "C" fn with_variables(path: Text, arguments: Texts) -> c_int {
    // SAFETY: the caller of `execle` ends its list with a null, and puts the environment after it.
    unsafe {
        let mut end = arguments;
        while !end.read().is_null() {
            end = end.add(1);
        }
        execve(path, arguments, end.add(1).cast::<Texts>().read())
    }
}
