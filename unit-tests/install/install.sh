#!/usr/bin/env bash
# install.sh BUILD: installs the tree staged in BUILD to a path with spaces, moves it, and then
# builds and runs a program against it in each of the three ways that users have.
set -euo pipefail
build=$1
cd "$(dirname "$0")/../.."
scratch=$(realpath "$(mktemp -d)")
trap 'rm -rf "$scratch"' EXIT
unset LD_LIBRARY_PATH MAKEFLAGS
set -x

# --old-file: the other tests are using the staged tree, so it must not be rebuilt under them.
make --old-file=all install BUILD="$build" PREFIX="$scratch/first place"
make --old-file=all install BUILD="$build" PREFIX="/opt/sym heap" DESTDIR="$scratch/dest dir"
diff -r "$scratch/first place" "$scratch/dest dir/opt/sym heap"
prefix="$scratch/moved here"
mv "$scratch/first place" "$prefix"
test -s "$prefix/share/doc/symheap/LICENSE-MIT"
test -s "$prefix/share/doc/symheap/LICENSE-APACHE"
test -x "$prefix/bin/symheap"

# The library must come from the moved tree, although the staged one still exists.
check() {
    library=$(ldd "$1" | sed -n 's/.*libsymheap.* => \(.*\) (0x.*/\1/p')
    test "$library" -ef "$prefix/lib/libsymheap.so"
    SYMHEAP_PES_PER_NODE=1 timeout -k 5 60 "$prefix/bin/oshrun" -np 2 "$1" | sort >"$scratch/output"
    printf 'PE %d of 2 heard from PE %d\n' 0 1 1 0 | diff - "$scratch/output"
}

"$prefix/bin/oshcc" examples/hello.c -o "$scratch/by oshcc"
check "$scratch/by oshcc"

# pkg-config escapes spaces with backslashes, which read removes.
# shellcheck disable=SC2162
read -a flags < <(PKG_CONFIG_PATH="$prefix/lib/pkgconfig" pkg-config --cflags --libs symheap)
cc examples/hello.c "${flags[@]}" -o "$scratch/by pkg-config"
check "$scratch/by pkg-config"

cmake -S unit-tests/install -B "$scratch/by cmake" -DCMAKE_PREFIX_PATH="$prefix"
cmake --build "$scratch/by cmake"
check "$scratch/by cmake/hello"

# Only the API is exported: nothing of Rust's can clash with the user's own symbols.
nm --dynamic --defined-only --format=just-symbols "$prefix/lib/libsymheap.so" >"$scratch/exports"
grep -q '^shmem_init' "$scratch/exports"
deprecated='start_pes|_my_pe|_num_pes|shmalloc|shfree|shrealloc|shmemalign'
if grep -Ev "^p?(shmemx?_.*|symheap_.*|$deprecated)$" "$scratch/exports"; then exit 1; fi
