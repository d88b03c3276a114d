#!/usr/bin/env bash
# Model-checks the ring's protocol and the triggers.
source "$(dirname "$0")/common.sh"
scripts/need.sh cargo cc

# Different RUSTFLAGS in the usual target folder would rebuild everything, twice a run.
export RUSTFLAGS="--cfg loom" CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/loom
loom=(cargo test --locked --package symheap-proxy --lib loom)
"${loom[@]}" --no-run
output=$(mktemp)
trap 'rm "$output"' EXIT
timeout -v -k 10 600 "${loom[@]}" | tee "$output"
grep -q '^test result: ok\. [1-9]' "$output" ||
    die "loom ran no test; a model needs 'loom' in its path"
