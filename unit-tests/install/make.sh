#!/usr/bin/env bash
# Tests which make targets install packages, and which runs wait for each other. It works on a copy
# of the Makefile and the scripts, with stand-ins for apt-get, sudo, cargo and the slow scripts.
# shellcheck disable=SC2016 # the stand-ins' text is for their own shells
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/../..")
scratch=$(realpath "$(mktemp -d)")
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir bin
cp -R "$checkout"/{Makefile,scripts} .
unset MAKEFLAGS MAKELEVEL HOLDS_LOCK MAY_INSTALL_PACKAGES BUILD CARGO_TARGET_DIR PROFILE
export PATH=$scratch/bin:$PATH
set -x

stand_in() { printf '#!/usr/bin/env bash\nset -e\n%s\n' "$2" >"$1" && chmod +x "$1"; }
lacks() { ! grep "$@"; }
fails() { ! "$@"; }
stand_in bin/await 'until "$@" &>/dev/null; do ((SECONDS < 60)); sleep 0.02; done'

# Packages. The C compiler is missing until apt-get has "installed" it.
export CC=$scratch/bin/compiler
stand_in bin/sudo 'exec "$@"'
stand_in bin/apt-get 'echo "APT $*" >&2; [[ $* != *install* ]] || cp /bin/true "$CC"'
stand_in bin/cargo 'echo CARGO; exit 1'
advice='run: \(sudo \)\?apt-get update && \(sudo \)\?apt-get install --no-install-recommends .*gcc'

for target in all install dist check lint cargo-test loom miri ctest simulate soak bench gpu-check; do
    fails make "$target" &>output
    grep "$advice" output
    lacks -E 'APT|CARGO' output
done

cp -R "$checkout"/{CMakeLists.txt,cmake} .
mkdir user
printf '%s\n' 'cmake_minimum_required(VERSION 3.20)' 'project(user NONE)' 'include(FetchContent)' \
    "FetchContent_Declare(symheap SOURCE_DIR $scratch)" 'FetchContent_MakeAvailable(symheap)' \
    >user/CMakeLists.txt
# CMake needs a real C compiler, so here it is the C++ one that is missing.
echo 'have() { [[ $1 != c++ ]] && command -v "$1" >/dev/null; }' >>scripts/common.sh
CC=cc fails cmake -S user -B user/build &>output
grep 'apt-get install --no-install-recommends g++' output
lacks -E 'APT|CARGO' output
cp "$checkout/scripts/common.sh" scripts

stand_in scripts/ctest.sh ''
stand_in scripts/lint.sh 'exit 1'
for target in demo test; do
    fails make "$target" &>output
    grep -m 1 -E 'installing|APT' output | grep 'installing these system packages.* gcc'
    grep 'APT .* install .*gcc' output
    rm "$CC"
done
unset CC

# Locks. `make ctest` stays in its first step until the file `go` exists.
stand_in bin/cargo 'echo "cargo $1" >>events'
stand_in scripts/stage.sh 'echo stage >>events; await test -e go'
stand_in scripts/ctest.sh 'echo "ctest $ONLY" >>events'
stand_in scripts/check.sh 'echo check >>events'

# beside TARGET EVENT: a run of that target waits for the whole of `make ctest`, and says so.
beside() {
    rm -f go events output
    make ctest ONLY='^a b$$' &
    local first=$!
    await test -e events
    make check
    make "$1" &>output &
    await grep 'waiting for another make' output
    touch go
    wait "$first"
    wait $!
    printf '%s\n' stage check 'ctest ^a b$' "$2" | diff - events
}
beside all stage
beside clean 'cargo clean'

# Each half of `make test` ends only if the other runs at the same time.
stand_in scripts/stage.sh 'touch staging; await test -e linting'
stand_in scripts/lint.sh 'touch linting; await test -e staging; echo "symheap: linted"'
for script in need loom miri; do stand_in "scripts/$script.sh" ''; done
make test
