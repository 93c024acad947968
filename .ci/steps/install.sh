#!/bin/bash
# The README's ways to get the command and the library, from a local clone.
set -euo pipefail

# Without `--rev`, cargo would take an earlier commit's build for this one's.
clone=(--git "file://$PWD" --rev "$(git rev-parse HEAD)")
# The workspace's own build has most of what is needed, and keeps its programs.
export CARGO_BUILD_BUILD_DIR=$PWD/target CARGO_TARGET_DIR=$PWD/target/install
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# A debug build is quicker, but has to be told to embed the preload library.
SPROFILE_EMBED_PRELOAD=1 CARGO_PROFILE_PRELOAD_OPT_LEVEL=0 \
    cargo install --quiet --locked --debug --root . "${clone[@]}" sprofile-merge
bin/sprofile-merge record --interval 10ms -- sleep 0.3 2>&1 | grep 'sleep'
cargo new --quiet user
cd user
cargo add --quiet sprofile "${clone[@]}"
cat >src/main.rs <<'RUST'
fn main() {
    sprofile::start(std::time::Duration::from_millis(10));
    let _c = sprofile::ctx!("file.csv");
    std::thread::sleep(std::time::Duration::from_secs(1));
}
RUST
cargo run --quiet
../bin/sprofile-merge contexts logs/* | grep file.csv
