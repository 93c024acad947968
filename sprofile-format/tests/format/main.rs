//! The reader and writer against `SPEC.md`.

mod bounds;
mod damage;
mod extension;
mod following;
mod frozen;
mod interop;
mod model;
mod raw;
mod round_trip;
mod specimen;
mod view;
mod work;
