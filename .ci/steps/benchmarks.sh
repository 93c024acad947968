#!/bin/bash
# Lints the benchmarks, the fuzz targets and the programs that tests build, which are outside the workspace.
set -euo pipefail
source .ci/env.sh
reuse_zstd

cargo fmt --check --manifest-path tests/bench/Cargo.toml
cargo fmt --check --manifest-path tests/executors/Cargo.toml
cargo fmt --check --manifest-path tests/fuzz/Cargo.toml
find tests/programs -name "*.rs" -exec rustfmt --check --edition 2024 {} +
# With the workspace's settings, the dependencies that it has checked are not checked again.
cargo clippy --quiet --locked "${zstd[@]}" --config 'profile.dev.package."*".debug=false' \
    --manifest-path tests/bench/Cargo.toml --target-dir target -- -D warnings
# A check links nothing, so it needs neither libFuzzer nor zstd's C code.
CUSTOM_LIBFUZZER_PATH=/dev/null/libfuzzer.a RUSTFLAGS="--cfg fuzzing" cargo clippy --quiet \
    --config 'target.x86_64-unknown-linux-gnu.zstd.root="none"' \
    --manifest-path tests/fuzz/Cargo.toml --target-dir target/fuzz -- -D warnings
