//! An always-on sampling profiler.
