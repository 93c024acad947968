//! The files under `/proc`, where a thread's name can be anything.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| sprofile::fuzz::proc_files(bytes));
