//! Tests of the command and the library, on logs with known contents.

mod exports;
mod inputs;
#[allow(dead_code)]
mod support;
mod symbols;
