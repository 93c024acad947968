//! Generated x86_64 code of each shape that runtimes use. Each piece calls its argument.

use sprofile::jit;
use sprofile_tests::work::*;
use std::hint::black_box;
use std::ops::Range;

/// `push rbp; mov rbp, rsp; sub rsp, 256; call rdi; nop; leave; ret`
const FRAMED: &[u8] = b"\x55\x48\x89\xE5\x48\x81\xEC\x00\x01\x00\x00\xFF\xD7\x90\xC9\xC3";
/// `sub rsp, 8; call rdi; add rsp, 8; ret`, as in CPython
const TRAMPOLINE: &[u8] = b"\x48\x83\xEC\x08\xFF\xD7\x48\x83\xC4\x08\xC3";
/// `push rbx; call rdi; nop; pop rbx; ret`, which leaves its caller's `rbp` in place
const FRAMELESS: &[u8] = b"\x53\xFF\xD7\x90\x5B\xC3";

fn generate(code: &[u8]) -> Range<usize> {
    let access = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the copy stays within a new page.
    unsafe {
        let page = libc::mmap(std::ptr::null_mut(), 4096, access, flags, -1, 0).cast::<u8>();
        assert_ne!(page.cast(), libc::MAP_FAILED);
        page.add(64).copy_from(code.as_ptr(), code.len());
        page.expose_provenance() + 64..page.addr() + 64 + code.len()
    }
}

#[inline(never)]
fn enter(code: &Range<usize>, callee: extern "C" fn()) {
    // SAFETY: the code is one of the pieces above, which keep the C calling convention.
    unsafe { std::mem::transmute::<usize, extern "C" fn(extern "C" fn())>(code.start)(callee) };
    black_box(code);
}

#[inline(never)]
extern "C" fn helper() {
    burn(ms(150));
    std::thread::sleep(ms(100));
}

pub fn registered_code() {
    let [framed, trampoline, frameless] = [FRAMED, TRAMPOLINE, FRAMELESS].map(generate);
    jit::register(framed.clone(), "first\ntier");
    jit::write_perf_map().unwrap();
    jit::register(trampoline.clone(), "trampoline");
    jit::register(frameless.clone(), "frameless");
    let path = format!("/tmp/perf-{}.map", std::process::id());
    std::fs::read_to_string(&path).unwrap().lines().for_each(|line| fact("map", line));
    fact("expected", format_args!("{:x} {:x} first tier", framed.start, FRAMED.len()));

    start(config(5));
    enter(&framed, helper);
    jit::register(framed.clone(), "second tier");
    std::fs::remove_file(path).unwrap();
    for code in [framed, trampoline, frameless] {
        enter(&code, helper);
        jit::unregister(code);
    }
}

pub fn growing_perf_map() {
    let (code, path) = (generate(FRAMED), format!("/tmp/perf-{}.map", std::process::id()));
    let (profiler, mut map) = (start(config(5)), String::new());
    for name in ["JS:~f a b.js:1", "JS:*f a b.js:1"] {
        map += &format!("0x{:x} {:x} {name}\n", code.start, code.len());
        std::fs::write(&path, &map).unwrap();
        enter(&code, helper);
        profiler.flush().unwrap();
    }
    profiler.stop().unwrap();
    std::fs::remove_file(path).unwrap();
}
