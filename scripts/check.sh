#!/usr/bin/env bash
# The quick loop for an edit: formatting, cycles and entry.h, and clippy and the tests of $CRATE.
source "$(dirname "$0")/common.sh"
scripts/need.sh cargo cc python3

crates=$(cargo tree --locked --workspace --depth 0 --prefix none | cut -d ' ' -f 1 | xargs)
[[ ${CRATE:-} && " $crates " == *" $CRATE "* ]] || die "run make check CRATE=NAME, with one of: $crates"

attempt rustfmt cargo fmt --all --check
attempt cycles scripts/cycles.py "${crate_folders[@]}"
attempt clippy cargo clippy --locked --package "$CRATE" --all-targets -- -D warnings
attempt "unit tests" cargo test --locked --package "$CRATE" --lib --tests -- --quiet
attempt entry.h cargo test --locked --package symheap-generate --test entry_header -- --quiet
die_if_any_failed
