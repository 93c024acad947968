#!/bin/bash
# The README's ways to get the command and the library, from a local clone.
set -euo pipefail
source .ci/env.sh
reuse_zstd

url=file://$PWD
# The workspace's build has many of the dependencies. Our own crates are built afresh, since cargo
# takes a git checkout's files to be unchanged, even at another commit.
export CARGO_TARGET_DIR=$PWD/target/install
rm -rf "$CARGO_TARGET_DIR"
mkdir -p "$CARGO_TARGET_DIR/debug"
cp -al target/debug/{build,deps} "$CARGO_TARGET_DIR/debug"
cp -a target/debug/.fingerprint "$CARGO_TARGET_DIR/debug"
rm -rf "$CARGO_TARGET_DIR"/debug/{.fingerprint,build,deps}/*sprofile*
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# A debug build is quicker, but has to be told to embed the preload library.
SPROFILE_EMBED_PRELOAD=1 CARGO_PROFILE_PRELOAD_OPT_LEVEL=0 \
    cargo install --quiet --locked --debug --root . --git "$url" sprofile-merge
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
cargo run --quiet "${zstd[@]}" --config 'profile.dev.package."*".debug=false'
../bin/sprofile-merge contexts logs/* | grep file.csv
