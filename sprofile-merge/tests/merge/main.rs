//! Tests of the command and the library, on logs with known contents.

mod exports;
mod inputs;
mod parquet;
mod rollup;
#[allow(dead_code)]
mod support;
mod symbols;
