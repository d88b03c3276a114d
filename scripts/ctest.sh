#!/usr/bin/env bash
# Builds and runs the multi-PE tests: those of the folder $IN whose names match $ONLY.
source "$(dirname "$0")/common.sh"
scripts/need.sh autoconf c++ cmake hipcc hydra iproute2 level-zero libfabric mpich openmpi pkg-config python3 tsan

options=(-DSYMHEAP_PREFIX="$prefix")
for tool in sycl cuda libfabric2; do
    if ! folder=$(scripts/toolchain.sh "$tool"); then
        [[ ${CI:-} != true ]] || die "$tool could not be fetched, and CI=true allows no skipped toolchain"
        say "SKIPPING the tests that need $tool, which could not be fetched"
    fi
    options+=("-DSYMHEAP_${tool^^}=$folder")
done

# The outer make's job server and variables mean nothing to the builds below.
unset MAKEFLAGS MAKELEVEL
cmake -S . -B "$build/tests" -G "Unix Makefiles" --log-level=WARNING "${options[@]}"
make -C "$build/tests/${IN:-}" --no-print-directory --jobs "$(nproc)"
ctest --test-dir "$build/tests/${IN:-}" --tests-regex "${ONLY:-.}" --parallel "$(nproc)" \
    --timeout 300 --no-tests=error --output-on-failure
