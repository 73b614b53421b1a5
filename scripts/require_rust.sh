#!/bin/sh
# Fails, with the command that helps, unless Rust is as new as Cargo.toml asks.
needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$(dirname "$0")/../Cargo.toml")
found=$(rustc --version 2>/dev/null | cut -d' ' -f2)
oldest=$(printf '%s\n' "$needed" "${found:-0}" | sort -t. -k1,1n -k2,2n -k3,3n | head -n 1)

if [ "$oldest" != "$needed" ] || ! command -v cargo >/dev/null; then
    echo "hushnet needs Rust $needed or later, with Cargo; this machine has ${found:-none}. Run:" >&2
    if command -v rustup >/dev/null; then
        echo "  rustup update stable && rustup default stable" >&2
    else
        echo "  curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh" >&2
    fi
    exit 1
fi
if ! command -v cc >/dev/null; then
    echo "Rust needs a C linker. On Debian or Ubuntu, run: sudo apt-get install build-essential" >&2
    exit 1
fi
