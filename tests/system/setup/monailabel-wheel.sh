#!/usr/bin/env bash
# Unpacks the MONAI Label 0.8.5 wheel, which holds the stock Slicer plugin and the stock OHIF build.
# The wheel is never installed: its dependencies take gigabytes and then fail to import.
set -euo pipefail

cache="${SRRL_SYSTEM_CACHE:-$HOME/.cache/srrl-system}"
target="$cache/monailabel-wheel"
[ -d "$target" ] && exit 0

mkdir -p "$cache"
temporary="$(mktemp -d "$cache/temporary.XXXXXX")"
trap 'rm -rf "$temporary"' EXIT
python -m pip download --quiet --no-deps --dest "$temporary" monailabel==0.8.5
python -m zipfile --extract "$temporary"/monailabel-0.8.5-*.whl "$temporary/unpacked"
mv "$temporary/unpacked" "$target"
