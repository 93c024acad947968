# What the scripts share. Source it from the repository's root.
# shellcheck shell=bash disable=SC2034

tools=${SPROFILE_CI_TOOLS:-$HOME/.cache/sprofile-ci}
minimum_rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml).0
export NODE_PATH=$tools/viewers/node_modules GOTOOLCHAIN=local
export PATH=$tools/python/bin:$PATH:$tools/go/bin:$tools/servers/bin

apt_install() {
    dpkg -s "$@" >/dev/null 2>&1 && return
    apt-get update -qq
    apt-get install -qq -y --no-install-recommends -o DPkg::Lock::Timeout=600 \
        -o Dpkg::Options::=--force-unsafe-io "$@" >/dev/null
}

# Sets `zstd` to cargo's options for linking the C library that the debug build has compiled.
reuse_zstd() {
    local newest library key=target.x86_64-unknown-linux-gnu.zstd
    for library in "$PWD"/target/debug/build/zstd-sys-*/out/libzstd.a; do
        if [[ $library -nt ${newest:-} ]]; then newest=$library; fi
    done
    zstd=(--config "$key.rustc-link-lib=['static=zstd']")
    zstd+=(--config "$key.rustc-link-search=['native=${newest%/*}']")
}
