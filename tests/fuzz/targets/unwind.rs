//! A walk over unwind tables, code and a stack that may all be wrong.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| sprofile::fuzz::unwind(bytes));
