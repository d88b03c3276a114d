# shellcheck shell=bash
# Sourced by the other scripts, which the Makefile runs from the top of the checkout.
set -euo pipefail

say() { echo "symheap: $*" >&2; }

die() {
    say "$@"
    exit 1
}

have() { command -v "$1" >/dev/null; }

# attempt NAME COMMAND...: runs one check of several, and goes on even if it fails.
failed=()
attempt() {
    say "checking: $1"
    "${@:2}" || failed+=("$1")
}

die_if_any_failed() { ((${#failed[@]} == 0)) || die "these checks failed: ${failed[*]}"; }

# Prints a path in absolute form. A shell such as dash leaves the ~ in `make PREFIX=~/x` alone.
absolute() { realpath -ms -- "${1/#\~\//$HOME/}"; }

build=$(absolute "${BUILD:-build}")
# shellcheck disable=SC2034 # for the scripts that source this one
prefix=$build/prefix crate_folders=(cli core device ffi proxy)
