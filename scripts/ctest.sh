#!/usr/bin/env bash
# ctest.sh [fetch|build]: builds and runs the multi-PE tests: those of the folder $IN whose names
# match $ONLY. With an argument it stops after that step.
source "$(dirname "$0")/common.sh"
scripts/need.sh autoconf c++ cmake eu-stack gfortran hipcc hydra iproute2 level-zero libfabric \
    libfabric-headers libpmi2 man mandoc mpich openmpi pip pkg-config python3 tsan ucx

options=(-DSYMHEAP_PREFIX="$prefix" -DSYMHEAP_FULL="${FULL:-0}")
for tool in sycl cuda libfabric2 numpy1 numpy2 linters triton ${EVERY_PROVIDER:+psm3}; do
    if ! folder=$(scripts/toolchain.sh "$tool"); then
        [[ ${CI:-} != true ]] || die "$tool could not be fetched, and CI=true allows no skipped toolchain"
        say "SKIPPING the tests that need $tool, which could not be fetched"
    fi
    options+=("-DSYMHEAP_${tool^^}=$folder")
done
[[ ${1:-} != fetch ]] || exit 0

if python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    scripts/python.sh
    options+=(-DSYMHEAP_PYTHON="$build/python")
else
    [[ ${CI:-} != true ]] || die "the Python package needs Python 3.11, and CI=true allows no skipping"
    say "SKIPPING the tests of the Python package, which needs Python 3.11"
fi

# The outer make's job server and variables mean nothing to the builds below.
unset MAKEFLAGS MAKELEVEL
cmake -S . -B "$build/tests" -G "Unix Makefiles" --log-level=WARNING "${options[@]}"
make -C "$build/tests/${IN:-}" --no-print-directory --jobs "$(nproc)"
[[ ${1:-} != build ]] || exit 0

# As libfabric loads, its verbs provider reads all of /proc/kallsyms, which would be a sixth of the
# tests' time. So that file is hidden, if we may mount and the user has named no provider.
hide=(unshare --mount sh -c 'mount --bind /dev/null /proc/kallsyms && exec "$@"' sh)
[[ -z ${SYMHEAP_PROVIDER:-} ]] && "${hide[@]}" true 2>/dev/null || hide=()
# Many tests sleep until a watchdog or a deadline acts, so ctest runs one more than there are cores.
"${hide[@]}" ctest --test-dir "$build/tests/${IN:-}" --tests-regex "${ONLY:-.}" \
    --parallel "$(($(nproc) + 1))" --timeout 300 --no-tests=error --output-on-failure
