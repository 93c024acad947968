//! The reader and writer against `SPEC.md`.

mod bounds;
mod damage;
mod extension;
mod following;
mod interop;
mod model;
mod raw;
mod round_trip;
mod view;
mod work;
