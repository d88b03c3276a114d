#!/usr/bin/env bash
# Runs every linter, even after one has failed.
source "$(dirname "$0")/common.sh"
scripts/need.sh cargo cc python3 shellcheck
linters=$(scripts/toolchain.sh linters)

# Lists the project's files with a given name. An unpacked release has no git to ask.
sources() { find .ci cli cmake core device examples ffi gpu-check perf-tests proxy scripts unit-tests -name "$1"; }
mapfile -t shell < <(sources '*.sh')
mapfile -t python < <(sources '*.py')

failed=()
lint() {
    say "lint: $1"
    "${@:2}" || failed+=("$1")
}

lint rustfmt cargo fmt --all --check
lint clippy cargo clippy --workspace --all-targets --locked -- -D warnings
lint shellcheck shellcheck --external-sources --source-path=scripts .ci/run "${shell[@]}"
lint "ruff check" "$linters/bin/ruff" check --no-cache --line-length 100 "${python[@]}"
lint "ruff format" "$linters/bin/ruff" format --no-cache --line-length 100 --diff "${python[@]}"
lint mypy env PYTHONPATH="$linters" python3 -m mypy --strict --cache-dir "$build/lint" "${python[@]}"
((${#failed[@]} == 0)) || die "lint failed: ${failed[*]}"
