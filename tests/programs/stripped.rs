//! Spends most of its time in one long function, and the rest in assembly that has neither
//! unwind tables nor a symbol size. Another thread sleeps, and a third reads a pipe.

use std::hint::black_box;
use std::io::Read;
use std::time::Duration;

std::arch::global_asm!(
    ".text; .globl mix_rounds; mix_rounds:",
    "push rbx; sub rsp, 32; 2: imul rbx, rdi; dec rdi; jnz 2b; add rsp, 32; pop rbx; ret",
);

unsafe extern "C" {
    fn mix_rounds(rounds: u64);
}

#[inline(never)]
fn seal_blocks() {
    // SAFETY: it only counts.
    unsafe { mix_rounds(1_000_000) };
    black_box(());
}

#[inline(never)]
fn long_function() {
    let mut value = black_box(3u64);
    for _ in 0..60_000 {
        for _ in 0..32 {
            value = value.wrapping_mul(value) ^ value >> 7;
        }
    }
    black_box(value);
}

fn main() {
    std::thread::spawn(|| std::thread::sleep(Duration::from_secs(3600)));
    std::thread::spawn(|| std::io::pipe().unwrap().0.read(&mut [0]));
    for _ in 0..200 {
        long_function();
        seal_blocks();
    }
}
