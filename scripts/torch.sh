#!/usr/bin/env bash
# Runs the tests that need PyTorch, whose names match $ONLY, and without that also mypy on their code.
# $TORCH_PYTHON is an interpreter with another PyTorch than the pinned one.
source "$(dirname "$0")/common.sh"
scripts/need.sh c++ cmake libfabric python3
python=${TORCH_PYTHON:-$(scripts/toolchain.sh torch)/bin/python}

unset MAKEFLAGS MAKELEVEL
cmake -S unit-tests/torch -B "$build/tests-torch" --log-level=WARNING -DSYMHEAP_BUILD="$build" \
    -DSYMHEAP_TORCH="$python"
attempt tests ctest --test-dir "$build/tests-torch" --tests-regex "${ONLY:-.}" --parallel "$(nproc)" \
    --no-tests=error --output-on-failure
if [[ -z ${ONLY:-}${TORCH_PYTHON:-} ]]; then
    attempt mypy env PYTHONPATH="$(scripts/toolchain.sh linters)" MYPYPATH=python python3 -m mypy --strict \
        --python-executable "$python" --cache-dir "$build/tests-torch/mypy" \
        python/_symheap_torch python/symheap/torch unit-tests/torch examples/torch_moe perf-tests/torch_bench.py
fi
die_if_any_failed
