#!/usr/bin/env bash
# Cross-builds the runner and the shim for 64-bit Arm into the folder given, and runs the Rust tests
# under qemu-user. It installs what it needs, and expects Debian or Ubuntu.
set -euo pipefail
cd "$(dirname "$0")/.."
out="$1" target=aarch64-unknown-linux-gnu android=aarch64-linux-android
mkdir -p "$out"

if ! command -v aarch64-linux-gnu-g++ >/dev/null || ! command -v qemu-aarch64 >/dev/null; then
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        g++-aarch64-linux-gnu qemu-user
fi

# The library's arm64 packages are only unpacked, with package lists of their own.
if [ ! -d "$out/acl" ]; then
    (
        mkdir -p "$out/apt/lists/partial" && cd "$out/apt" && : >status
        apt=(-o APT::Architecture=arm64 -o APT::Architectures::=arm64 -o Dir::Cache="$PWD"
            -o Dir::State::lists="$PWD/lists" -o Dir::State::status="$PWD/status"
            -o APT::Sandbox::User="$(id -un)")
        apt-get "${apt[@]}" -qq update
        library=$(apt-cache "${apt[@]}" depends libarm-compute-dev | grep -o 'libarm-compute[0-9]\S*')
        apt-get "${apt[@]}" -qq download libarm-compute-dev "$library"
        for package in *.deb; do dpkg -x "$package" unpacked; done
        mv unpacked "$out/acl"
    )
fi

if [ ! -d "$out/rust" ] && ! rustup target add "$target" "$android" 2>/dev/null; then
    if ! command -v micromamba >/dev/null; then
        echo "Rust's standard library for Arm needs rustup or micromamba. Install one of them." >&2
        exit 1
    fi
    micromamba create -qy -p "$out/rust" -c conda-forge --no-deps rust=1.93.1 \
        "rust-std-$(uname -m)-unknown-linux-gnu=1.93.1" "rust-std-$target=1.93.1" \
        "rust-std-$android=1.93.1"
fi

export PATH="$out/rust/bin:$PATH" CARGO_TARGET_DIR="$out/target" QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
crates=(--locked --package hushnet-device --package hushnet-run)
cargo build "${crates[@]}" --release --target "$target"
cp "$out/target/$target/release/hushnet-run" "$out/"
make -C shims/acl OUT="$out" CXX=aarch64-linux-gnu-g++ \
    CPPFLAGS="-isystem $out/acl/usr/include/aarch64-linux-gnu -isystem $out/acl/usr/include" \
    LDFLAGS="-L$out/acl/usr/lib/aarch64-linux-gnu"

cargo clippy "${crates[@]}" --target "$target" -- -D warnings
# Linking for Android takes the NDK, so the runner stops at its object code.
cargo rustc --locked --package hushnet-run --target "$android" -- --emit=obj -C linker=true
for cpu in cortex-a53 max; do
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -cpu $cpu" \
        cargo test --quiet "${crates[@]}" --release --target "$target"
done
