//! An ELF file's build id and symbols.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| sprofile::fuzz::symbol_table(bytes));
