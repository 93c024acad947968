//! x86_64 code, read to find a blocked thread's frame pointer.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| sprofile::fuzz::prologue(bytes));
