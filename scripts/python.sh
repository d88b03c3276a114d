#!/usr/bin/env bash
# Builds the Python package's native module against $BUILD/prefix, and lays the package out in
# $BUILD/python, for PYTHONPATH. Its other files are links into the checkout.
source "$(dirname "$0")/common.sh"
scripts/need.sh cargo c++ python3

profile=${PROFILE:-release}
choose_profile "$profile"
SYMHEAP_PREFIX=$prefix cargo build --locked -p symheap-python "${profile_options[@]}"

package=$build/python/symheap
mkdir -p "$package"
find "$package" -maxdepth 1 -type l -delete
ln -s "$PWD"/python/symheap/* "$prefix" "$package"
ln -sf -t "$build/python" "$PWD"/python/_symheap_*
install -C "${CARGO_TARGET_DIR:-target}/$profile/lib_native.so" "$package/_native.abi3.so"
