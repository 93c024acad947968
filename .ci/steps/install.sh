#!/bin/bash
# The README's ways to get the command and the library, from a local clone.
set -euo pipefail

url=file://$PWD
target=$PWD/target/install
# Cargo takes a git checkout's files to be unchanged, even at another commit.
rm -rf "$target"/debug/.fingerprint/sprofile*
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# A debug build is quicker, but has to be told to embed the preload library.
SPROFILE_EMBED_PRELOAD=1 cargo install --quiet --locked --debug --target-dir "$target" --root . --git "$url" sprofile-merge
bin/sprofile-merge record --interval 10ms -- sleep 0.3 2>&1 | grep 'sleep'
cargo new --quiet user
cd user
cargo add --quiet sprofile --git "$url"
cat >src/main.rs <<'RUST'
fn main() {
    sprofile::start(std::time::Duration::from_millis(10));
    let _c = sprofile::ctx!("file.csv");
    std::thread::sleep(std::time::Duration::from_secs(1));
}
RUST
cargo run --quiet --target-dir "$target"
../bin/sprofile-merge contexts logs/* | grep file.csv
