#!/usr/bin/env bash
# Builds the wheel of the staged tree, as the only file in $BUILD/wheel. See python/backend.
source "$(dirname "$0")/common.sh"
scripts/need.sh python3 pip

rm -rf "$build/wheel"
python3 -m pip wheel --quiet --disable-pip-version-check --no-deps \
    --config-settings staged=true --wheel-dir "$build/wheel" .
say "packed" "$build"/wheel/*.whl
