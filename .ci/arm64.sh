# Boots an arm64 Linux under qemu, and runs a script in it. Source it after env.sh.
# shellcheck shell=bash disable=SC2154

# debian_arm64 SUITE PACKAGE...    Unpacks packages of another architecture in $tools/arm64/SUITE.
debian_arm64() {
    local folder=$tools/arm64/$1 state
    [ ! -d "$folder" ] || return 0
    state=$(mktemp -d)
    mkdir -p "$state"/{lists/partial,root} "$tools/arm64"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian $1 main" \
        >"$state/sources.list"
    local options=(
        -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root
        -o Acquire::Languages=none -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=-
        -o Dir::State="$state" -o Dir::State::status=/dev/null -o Dir::Cache="$state"
    )
    apt-get "${options[@]}" update
    local kernel
    kernel=$(apt-cache "${options[@]:1}" depends linux-image-cloud-arm64 | sed -n 's/ *Depends: //p')
    (cd "$state" && apt-get "${options[@]}" download "$kernel" "${@:2}")
    for package in "$state"/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -x -C "$state/root" --exclude=./lib/modules
    done
    mv "$state/root" "$folder"
    rm -rf "$state"
}

# boot SUITE CPU SCRIPT FILE...    Each file is at its own path. Fails if the script does.
boot() {
    local root status=0
    root=$(mktemp -d)
    mkdir "$root"/{bin,lib,dev,proc,sys}
    cp "$tools/arm64/bookworm/bin/busybox" "$root/bin"
    cp /usr/aarch64-linux-gnu/lib/{ld-linux-aarch64.so.1,libc.so.6,libm.so.6,libgcc_s.so.1} "$root/lib"
    cp --parents "${@:4}" "$root"
    printf '%s\n' "$3" >"$root/script"
    cat >"$root/init" <<'END'
#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
mkdir -p /tmp; chmod 1777 /tmp; ip link set lo up; cd /tmp
{ PATH=/bin sh -e /script </dev/null 2>&1 && echo "the script passed"; } | cat
poweroff -f
END
    chmod 755 "$root" "$root/init"
    (cd "$root" && find . | cpio --quiet -o -H newc) >"$root.cpio"
    timeout "${boot_seconds:-300}" qemu-system-aarch64 -M virt -cpu "$2" -smp 2 -m 2G -nic none \
        -display none -monitor none -serial stdio -no-reboot -kernel "$tools/arm64/$1"/boot/vmlinuz-* \
        -initrd "$root.cpio" -append "console=ttyAMA0 loglevel=0 panic=-1 cryptomgr.notests" </dev/null |
        tee "$root/output" | sed -u 's/\r$//; /^the script passed/d; /reboot: Power down/d' || true
    grep -q '^the script passed' "$root/output" || status=1
    rm -rf "$root" "$root.cpio"
    return $status
}
