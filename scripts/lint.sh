#!/usr/bin/env bash
# Runs every linter, even after one has failed.
source "$(dirname "$0")/common.sh"
scripts/need.sh cargo cc python3 shellcheck
linters=$(scripts/toolchain.sh linters)

# Lists the project's files with a given name. It does not ask git, which an unpacked release lacks.
sources() { find .ci cli cmake core device examples ffi gpu-check perf-tests proxy python scripts unit-tests -name "$1"; }
mapfile -t shell < <(sources '*.sh')
mapfile -t python < <(sources '*.py' && sources '*.pyi')

# Compiles for aarch64 without linking. The stencil is left out, since it needs a cross compiler.
check_arm() {
    local rust
    if ! rust=$(scripts/toolchain.sh arm-rust); then
        [[ ${CI:-} != true ]] && say "SKIPPING the check for aarch64, whose Rust could not be fetched"
        return
    fi
    PATH=$rust/bin:$PATH CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/arm \
        cargo clippy --workspace --exclude symheap-stencil --no-default-features --locked \
        --target aarch64-unknown-linux-gnu -- -D warnings
}

attempt rustfmt cargo fmt --all --check
attempt cycles scripts/cycles.py "${crate_folders[@]}"
attempt clippy cargo clippy --workspace --all-targets --locked -- -D warnings
[[ $(uname -m) != x86_64 ]] || attempt "clippy for aarch64" check_arm
attempt shellcheck shellcheck --external-sources --source-path=scripts .ci/run "${shell[@]}"
attempt "ruff check" "$linters/bin/ruff" check --no-cache --line-length 100 "${python[@]}"
attempt "ruff format" "$linters/bin/ruff" format --no-cache --line-length 100 --diff "${python[@]}"
# The package's tests have no annotations, and `make torch` checks what imports PyTorch.
mapfile -t typed < <(printf '%s\n' "${python[@]}" | grep -vE '^unit-tests/(python|triton)/|torch')
attempt mypy env PYTHONPATH="$linters" python3 -m mypy --strict --cache-dir "$build/lint" "${typed[@]}"
die_if_any_failed
