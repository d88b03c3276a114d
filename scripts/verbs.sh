#!/usr/bin/env bash
# verbs.sh: runs the tests of unit-tests/network/verbs.cmake whose names match $ONLY. They run in a
# guest that has Soft-RoCE, where verbs/guest.sh can also run any other command.
source "$(dirname "$0")/common.sh"

# Elsewhere the tests on libfabric 2.x may be skipped, but not here.
scripts/toolchain.sh libfabric2 >/dev/null
export IN=unit-tests/network
SOFT_ROCE=1 scripts/ctest.sh build
exec scripts/verbs/guest.sh ctest --test-dir "$build/tests/$IN" --label-regex verbs \
    --tests-regex "${ONLY:-.}" --no-tests=error --output-on-failure
