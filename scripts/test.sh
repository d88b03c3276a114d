#!/usr/bin/env bash
# Runs the linters and every test. Builds have long stretches on one core, so two go side by side.
source "$(dirname "$0")/common.sh"
unset MAKEFLAGS MAKELEVEL
mkdir -p "$build"

log=$build/crates.log
{ scripts/ctest.sh fetch && make lint cargo-test loom miri; } &>"$log" &
crates=$!

programs=0
{ scripts/stage.sh && scripts/ctest.sh build; } || programs=$?
say "waiting for the linters and the crates' tests, whose output is in $log"
wait "$crates" || { cat "$log" && die "the linters or the crates' tests failed"; }
grep -E '^(symheap: |test result: )' "$log"
((programs == 0)) || die "the library or the tests' programs did not build"
scripts/ctest.sh
