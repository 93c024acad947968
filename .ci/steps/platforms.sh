#!/bin/bash
# Builds with the minimum Rust version for each platform in docs/platforms.md, and runs what can be.
# usage: platforms.sh [--build | all | PART...]    With no argument, the quick parts.
set -euo pipefail
source .ci/env.sh
reuse_zstd

quick=(linkers static aarch64 unsupported)
slow=(workspace musl)

rust=$tools/rust-$minimum_rust
x86=x86_64-unknown-linux-gnu
arm=aarch64-unknown-linux-gnu
others=(aarch64-apple-darwin x86_64-pc-windows-msvc)
everything=(totals contexts cpu-callers cpu-root wait-callers wait-root)

out=${CARGO_TARGET_DIR:-$PWD/target}/platforms
mkdir -p "$out"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PATH=$rust/bin:$PATH CARGO_TARGET_DIR=$out CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
unset RUSTFLAGS
# Optimising zstd for each target would take longer than all the rest.
lean=(--quiet --locked --config profile.dev.package.zstd-sys.opt-level=0 "${zstd[@]}")

# build TARGET [CARGO OPTIONS] [-- RUSTC OPTIONS]
build() {
    cargo rustc "${lean[@]}" -p sprofile-platform --bin self_check --target "$@"
    program=$out/$1/debug/self_check
}

# run LABEL COMMAND...
run() {
    printf '%-24s' "$1"
    (cd "$scratch" && timeout 120 "${@:2}")
}

# Fails unless readelf's report on the program matches, so that a lost flag cannot go unnoticed.
is() {
    grep -qE "$1" <<<"$(readelf -hld -p .comment "$program")" || { echo "not $1"; exit 1; }
}

is_not() {
    if grep -qE "$1" <<<"$(readelf -hld -p .comment "$program")"; then echo "is $1"; exit 1; fi
}

linkers() {
    build "$x86" -- -C link-arg=-fuse-ld=bfd
    is 'Type: +DYN'
    is_not LLD
    run "bfd" "$program" "${everything[@]}"
    build "$x86" -- -C link-arg=-fuse-ld=bfd -C relocation-model=static
    is 'Type: +EXEC'
    is_not LLD
    run "bfd, not PIE" "$program" "${everything[@]}"
    local lld=(-C link-arg=-fuse-ld=lld -C "link-arg=-B$rust/lib/rustlib/$x86/bin/gcc-ld")
    build "$x86" -- "${lld[@]}"
    is 'Type: +DYN'
    is LLD
    run "lld" "$program" "${everything[@]}"
    build "$x86" -- "${lld[@]}" -C relocation-model=static
    is 'Type: +EXEC'
    is LLD
    run "lld, not PIE" "$program" "${everything[@]}"
}

static() {
    local -x RUSTFLAGS="-C target-feature=+crt-static"
    build "$x86"
    is 'Type: +DYN'
    is_not NEEDED
    run "static glibc" "$program" "${everything[@]}"
    build "$x86" -- -C relocation-model=static
    is 'Type: +EXEC'
    is_not NEEDED
    run "static glibc, not PIE" "$program" "${everything[@]}"
}

# Under qemu, /proc has the emulator's registers, so blocked threads' stacks cannot be checked.
aarch64() {
    rustfmt --check --edition 2024 tests/platform/qemu_shim.rs
    rustc --edition 2024 -D warnings -O --crate-type cdylib --target "$arm" \
        -C linker=aarch64-linux-gnu-gcc tests/platform/qemu_shim.rs -o "$out/qemu_shim.so"
    cargo build "${lean[@]}" -p sprofile-preload --target "$arm"
    build "$arm"
    run "aarch64" qemu-aarch64 -L /usr/aarch64-linux-gnu -E "LD_PRELOAD=$out/qemu_shim.so" \
        "$program" totals contexts cpu-callers cpu-root
}

# There is no C compiler for these, and a type check needs none: zstd's build script is left out.
type_check() {
    local options=()
    for target in "$x86" "${others[@]}"; do
        options+=(--target "$target" --config "target.$target.zstd.root='none'")
    done
    cargo check "${lean[@]}" "${options[@]}" "$@"
}

# The library as those systems have it can run here too, if the compiler is not told of the recorder.
unsupported() {
    type_check -p sprofile-platform
    cat >"$out/no-recorder" <<'END'
#!/bin/bash
for argument; do kept+=("${argument/#recorder/no_recorder}"); done
exec "${kept[@]}"
END
    chmod +x "$out/no-recorder"
    RUSTC_WORKSPACE_WRAPPER=$out/no-recorder \
        cargo build "${lean[@]}" -p sprofile-platform --bin unsupported --target "$x86"
    local said
    said=$(cd "$(mktemp -d -p "$scratch")" && "$out/$x86/debug/unsupported" 2>&1)
    printf '%-24s%s\n' "no recorder" "$said"
    [[ $said == *"recording needs Linux"* && $said != *$'\n'* ]]
}

workspace() {
    type_check -p sprofile -p sprofile-format -p sprofile-merge -p sprofile-examples --all-features
    echo "the libraries, the command and the examples type-check"
}

# No standard library is packaged for musl, so it is built here. musl has no unwind tables.
musl() {
    apt_install musl-tools libunwind-14-dev
    local lib=$out/musl
    mkdir -p "$lib"
    cp -u /usr/lib/x86_64-linux-musl/{libc.a,*crt*.o} /usr/lib/llvm-14/lib/libunwind.a "$lib"
    # Debian's libunwind was built for glibc, and calls this only as it aborts.
    local fprintf=-Wl,--defsym=__fprintf_chk=abort,--undefined=abort
    local -x RUSTC_BOOTSTRAP=1 CC_x86_64_unknown_linux_musl=musl-gcc
    local -x RUSTFLAGS="-L native=$lib -C link-self-contained=no -C linker=musl-gcc \
        -C relocation-model=static -C link-arg=$fprintf"
    build x86_64-unknown-linux-musl -Z build-std=std,panic_unwind
    is_not NEEDED
    run "musl" "$program" totals contexts cpu-callers
}

case ${1:-} in
"") set -- "${quick[@]}" ;;
--build)
    run() { :; }
    set -- "${quick[@]}"
    ;;
all) set -- "${quick[@]}" "${slow[@]}" ;;
esac
for part in "$@"; do
    if [[ " ${quick[*]} ${slow[*]} " != *" $part "* ]]; then
        echo "there is no part '$part'; choose from: ${quick[*]} ${slow[*]}" >&2
        exit 2
    fi
    "$part"
done
