//! Hostile hosts whose stacks or unwind data lie.

use crate::hostile::repeat;
use std::arch::{asm, global_asm};
use std::ptr::null_mut;

/// Each function spins for a while with its argument in `rbp`.
macro_rules! spinners {
    ($($name:ident: $lie:literal,)*) => {$(
        global_asm!(
            ".globl {0}; .type {0}, @function; {0}: .cfi_startproc",
            "push rbp; mov rbp, rdi",
            $lie,
            "mov ecx, 1000000; 2: dec ecx; jnz 2b; pop rbp; ret",
            ".cfi_endproc; .size {0}, . - {0}",
            sym $name,
        );
        unsafe extern "C" {
            safe fn $name(rbp: usize);
        }
    )*};
}

spinners! {
    claims_a_frame_pointer: ".cfi_def_cfa rbp, 16; .cfi_offset rbp, -16",
    claims_a_huge_frame: ".cfi_def_cfa_offset 0x7ffffff0",
    claims_no_push: ".cfi_def_cfa_offset 8",
    claims_no_frame: ".cfi_def_cfa_offset 0",
}

fn map(bytes: usize, access: i32) -> *mut usize {
    // SAFETY: a new mapping disturbs nothing.
    let start = unsafe {
        libc::mmap(null_mut(), bytes, access, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0)
    };
    assert_ne!(start, libc::MAP_FAILED);
    start.cast()
}

pub fn wrong_unwind_data() {
    let guard_page = map(4096, libc::PROT_NONE) as usize;
    // A frame whose saved frame pointer is itself, and that returns into the same function.
    let mut circular = [0, claims_a_frame_pointer as *const () as usize + 10];
    circular[0] = circular.as_ptr() as usize;
    repeat(|_| {
        for rbp in
            [guard_page, std::hint::black_box(&circular).as_ptr() as usize, 0, 7, usize::MAX - 15]
        {
            for spinner in
                [claims_a_frame_pointer, claims_a_huge_frame, claims_no_push, claims_no_frame]
            {
                spinner(rbp);
            }
        }
    });
}

/// Runs on short-lived stacks full of random numbers and pointers.
pub fn junk_coroutines() {
    const WORDS: usize = 4096;
    let mut rng = fastrand::Rng::with_seed(1);
    repeat(|_| {
        let stack = map(8 * WORDS, libc::PROT_READ | libc::PROT_WRITE);
        let code = junk_coroutines as *const () as usize;
        // SAFETY: the mapping is ours until it is unmapped, and the callee preserves r12.
        unsafe {
            for word in std::slice::from_raw_parts_mut(stack, WORDS) {
                *word = [
                    rng.usize(..),
                    code + rng.usize(..50_000),
                    stack as usize + 8 * rng.usize(..2 * WORDS),
                ][rng.usize(..3)];
            }
            let (top, rbp) =
                (stack.add(WORDS - 2 * rng.usize(..64)), stack.add(rng.usize(..WORDS)));
            asm!("mov r12, rsp", "mov rsp, rsi", "call {}", "mov rsp, r12", sym claims_a_frame_pointer,
                 in("rdi") rbp, in("rsi") top, out("r12") _, clobber_abi("C"));
            libc::munmap(stack.cast(), 8 * WORDS);
        }
    });
}
