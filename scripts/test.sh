#!/usr/bin/env bash
# Runs the linters and every test. A build uses only one core for long stretches, so two halves run
# side by side: the linters and the crates' tests, and the build of the library and the multi-PE tests.
source "$(dirname "$0")/common.sh"
unset MAKEFLAGS MAKELEVEL
mkdir -p "$build"

log=$build/crates.log
# Packages are installed only where the user sees it. So those that the logged targets need, beyond
# ctest.sh's, are named here.
: >"$log"
{
    scripts/need.sh cargo cc shellcheck && scripts/ctest.sh fetch &&
        MAY_INSTALL_PACKAGES='' make lint cargo-test loom miri &>"$log"
} &
crates=$!

programs=0
{ scripts/stage.sh && scripts/ctest.sh build; } || programs=$?
say "waiting for the linters and the crates' tests, whose output is in $log"
wait "$crates" || { cat "$log" && die "the linters or the crates' tests failed"; }
grep -E '^(symheap: |test result: )' "$log"
((programs == 0)) || die "the library or the tests' programs did not build"
scripts/ctest.sh
