//! Threads whose true stacks are known: four that compute, and one in each kind of wait.

use std::hint::black_box;
use std::io::Read;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Barrier, Condvar, Mutex, RwLock, mpsc};
use std::thread;
use std::time::Duration;

/// Each job's name, and the function that `outer_call` calls for it.
pub const BUSY: [(&str, fn()); 4] = [
    ("rust", busy_in_rust),
    ("assembly", busy_in_assembly),
    ("libc", busy_in_libc),
    ("handler", busy_in_handler),
];

/// Each job's name, and part of the name of a function that it must be seen in.
pub const WAITS: [(&str, &str, fn()); 12] = [
    ("sleep", "sleep", || thread::sleep(Duration::from_secs(3600))),
    ("mutex", "lock_contended", || {
        let lock = Mutex::new(());
        let _both = (lock.lock(), lock.lock());
    }),
    ("rwlock", "read_contended", || {
        let lock = RwLock::new(());
        let _both = (lock.write(), lock.read());
    }),
    ("condvar", "Condvar", || drop(Condvar::new().wait(Mutex::new(()).lock().unwrap()))),
    ("barrier", "Barrier", || _ = Barrier::new(2).wait()),
    ("park", "park", hang),
    ("receive", "recv", || _ = mpsc::channel::<()>().1.recv()),
    ("send", "send", || _ = mpsc::sync_channel(0).0.send(())),
    ("join", "join", || _ = thread::spawn(hang).join()),
    ("accept", "accept", || {
        let name = format!("{}.socket", std::process::id());
        let _ = UnixListener::bind(name).unwrap().accept();
    }),
    ("socket", "read", || _ = UnixStream::pair().unwrap().0.read(&mut [0])),
    ("pipe", "read", || _ = std::io::pipe().unwrap().0.read(&mut [0])),
];

fn hang() {
    loop {
        thread::park();
    }
}

/// Ends the busy jobs. The others wait for good.
pub static DONE: AtomicBool = AtomicBool::new(false);

fn is_done() -> bool {
    DONE.load(Ordering::Relaxed)
}

#[inline(never)]
pub fn outer_call(job: &str, body: fn()) {
    let _c = sprofile::ctx!(job = job);
    while !is_done() {
        black_box(body)();
    }
}

#[inline(never)]
fn busy_in_rust() {
    let mut value = 1u64;
    for _ in 0..1_000_000 {
        value = black_box(value.wrapping_mul(31));
    }
}

// Neither function has unwind tables or a size. The outer one realigns its stack.
#[cfg(target_arch = "x86_64")]
std::arch::global_asm!(
    ".text; .globl stir_block, stir_word",
    "stir_block: push r15; push rbp; mov rbp, rsp; sub rsp, 200; and rsp, -64; mov r15, rdi",
    "2: mov edi, 20; call stir_word; dec r15; jnz 2b; mov rsp, rbp; pop rbp; pop r15; ret",
    "stir_word: push rbp; sub rsp, 32",
    "3: imul rbp, rdi; dec rdi; jnz 3b; add rsp, 32; pop rbp; ret",
);
#[cfg(target_arch = "aarch64")]
std::arch::global_asm!(
    ".text; .balign 4; .globl stir_block, stir_word",
    "stir_block: stp x29, x30, [sp, -32]!; mov x29, sp; str x19, [sp, 16]; mov x19, x0",
    "sub x9, sp, 200; and sp, x9, -64",
    "2: mov x0, 20; bl stir_word; subs x19, x19, 1; b.ne 2b",
    "mov sp, x29; ldr x19, [sp, 16]; ldp x29, x30, [sp], 32; ret",
    "stir_word: sub sp, sp, 32",
    "3: mul x9, x9, x0; subs x0, x0, 1; b.ne 3b; add sp, sp, 32; ret",
);

unsafe extern "C" {
    fn stir_block(rounds: u64);
    fn malloc(bytes: usize) -> *mut u8;
    fn memcpy(to: *mut u8, from: *const u8, bytes: usize) -> *mut u8;
    fn free(block: *mut u8);
    fn signal(number: i32, handler: extern "C" fn(i32)) -> usize;
    fn raise(number: i32) -> i32;
}

#[inline(never)]
fn busy_in_assembly() {
    // SAFETY: it only counts.
    unsafe { stir_block(black_box(100_000)) };
    black_box(());
}

#[inline(never)]
fn busy_in_libc() {
    let (source, mut bytes) = ([7; 4096], 1);
    while bytes < 4096 {
        // SAFETY: both blocks have that many bytes.
        unsafe { free(memcpy(black_box(malloc(bytes)), source.as_ptr(), bytes)) };
        bytes += 13;
    }
}

#[inline(never)]
fn busy_in_handler() {
    const SIGUSR1: i32 = 10;
    extern "C" fn handle(_: i32) {
        busy_in_rust();
    }
    // SAFETY: the handler only counts.
    unsafe {
        signal(SIGUSR1, handle);
        black_box(raise(SIGUSR1));
    }
}
