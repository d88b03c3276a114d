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

# choose_profile NAME: sets profile_options to what Cargo needs for that profile.
# shellcheck disable=SC2034 # for the caller
choose_profile() {
    case $1 in
    release) profile_options=(--release) ;;
    quick)
        profile_options=(--profile quick --config 'profile.quick.inherits="release"'
            --config profile.quick.codegen-units=16 --config profile.quick.incremental=true)
        ;;
    *) die "PROFILE=$1 is not known; use release or quick" ;;
    esac
}

# Prints a path in absolute form. A shell such as dash leaves the ~ in `make PREFIX=~/x` alone.
absolute() { realpath -ms -- "${1/#\~\//$HOME/}"; }

build=$(absolute "${BUILD:-build}")
# shellcheck disable=SC2034 # for the scripts that source this one
prefix=$build/prefix crate_folders=(cli core device ffi proxy python)
