#!/usr/bin/env bash
# install.sh BUILD: installs the tree staged in BUILD to a path with spaces, moves it, and then
# builds and runs programs against it in each of the ways that users have.
set -euo pipefail
build=$1
checkout=$(realpath "$(dirname "$0")/../..")
scratch=$(realpath "$(mktemp -d)")
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp "$checkout/examples/hello.c" .
unset LD_LIBRARY_PATH MAKEFLAGS
set -x

# --old-file: the other tests are using the staged tree, so it must not be rebuilt under them.
# HOLDS_LOCK: for the same reason this make must not wait for the one that runs the tests.
install=(make -C "$checkout" --old-file=all HOLDS_LOCK=1 install BUILD="$build")
"${install[@]}" PREFIX="$scratch/first place"
"${install[@]}" PREFIX="/opt/sym heap" DESTDIR="$scratch/dest dir"
diff -r "first place" "dest dir/opt/sym heap"

# An installation replaces our own tree for a vendor's library, but not the vendor's.
cp -a "first place" beside
rm -r beside/nvshmem/* beside/ishmem/include
echo theirs >beside/nvshmem/License.txt
"${install[@]}" PREFIX="$scratch/beside" 2>output
grep "leaving .*/beside/nvshmem alone" output
test "$(ls beside/nvshmem)" = License.txt
test "$(ls beside/lib/symheap/compat/lib/cmake)" = ishmem
diff -r "first place/ishmem" beside/ishmem

prefix="$scratch/moved here"
mv "first place" "$prefix"
PATH=$prefix/bin:$PATH
test -s "$prefix/share/doc/symheap/LICENSE-MIT"
test -s "$prefix/share/doc/symheap/LICENSE-APACHE"

runs() {
    SYMHEAP_PES_PER_NODE=${2:-2} timeout -k 5 60 oshrun -np 2 "./$1" | sort >output
    printf 'PE %d of 2 heard from PE %d\n' 0 1 1 0 | diff - output
}

# The library must come from the moved tree, although the staged one still exists.
uses_the_tree() {
    library=$(ldd "$1" | sed -n 's/.*libsymheap.so.0 => \(.*\) (0x.*/\1/p')
    test "$library" -ef "$prefix/lib/libsymheap.so"
}

check() {
    uses_the_tree "$1"
    runs "$@"
}

uses_the_tree "$prefix/libexec/symheap/stencil"
version=$(PKG_CONFIG_PATH="$prefix/lib/pkgconfig" pkg-config --modversion symheap)
test "$(realpath "$prefix/lib/libsymheap.so")" = "$prefix/lib/libsymheap.so.$version"

oshcc hello.c -o by-oshcc
check by-oshcc 1

# Each stage on its own, ending in a shared library that holds all of the program.
oshcc -E hello.c -o hello.i
oshcc -fPIC -c hello.i
oshcc -r hello.o -o partial.o
nm --undefined-only partial.o | grep -w shmem_init
oshcc -shared -Wl,-z,defs partial.o -o libhello.so
cc "$scratch/libhello.so" -o by-stages
check by-stages

eval "$(oshcc --showme hello.c -o by-showme)"
check by-showme

autoconf --output=configure "$checkout/unit-tests/install/configure.ac"
CC=oshcc ./configure

eval "cc hello.c $(PKG_CONFIG_PATH="$prefix/lib/pkgconfig" pkg-config --cflags --libs symheap) -o by-pc"
check by-pc

cmake -S "$checkout/unit-tests/install" -B "by cmake" -DCMAKE_PREFIX_PATH="$prefix"
cmake --build "by cmake"
check "by cmake/hello"
if ldd "by cmake/static" | grep symheap; then exit 1; fi
runs "by cmake/static" 1
runs "by cmake/static" 2

# Builds that are written for Open MPI or Sandia.
for wrapper in shmemcc oshcxx oshCC shmemc++ shmemcxx shmemCC oshfort shmemfort; do
    test "$("$prefix/bin/$wrapper" -showme:libdirs)" = "'$prefix/lib'"
done
test "$(shmemCC -show)" = "$(oshc++ -show)"
test "$(shmemcc -show)" = "$(oshcc -show)"
test "$(shmemfort -show)" = "$(oshfort -show)"
check "by cmake/as-oshmem"
check "by cmake/as-sandia"
for module in sandia-openshmem oshmem oshmem-{c,cxx,fort}; do
    PKG_CONFIG_PATH="$prefix/lib/pkgconfig" pkg-config --libs "$module >= 1.4" | grep -e -lsymheap
done
test "$(timeout -k 5 60 shmemrun -np 2 ./by-oshcc | wc -l)" = 2

# A program that was built on one of them still loads it, with our folder first and after ldconfig.
mkdir real
PATH=$PATH:/sbin ldconfig -n "$prefix/lib"
for soname in libsma.so.0 liboshmem.so.40; do
    echo 'int shmem_n_pes(void) { return 0; }' | cc -x c -shared -Wl,-soname,$soname - -o real/$soname
    echo 'int shmem_n_pes(void); int main(void) { return shmem_n_pes(); }' >theirs.c
    cc theirs.c real/$soname -o theirs
    LD_LIBRARY_PATH="$prefix/lib:$scratch/real" ./theirs
done
diff -r --no-dereference "$prefix/lib" "dest dir/opt/sym heap/lib"

# Nothing of Rust's can clash with the user's own symbols. exports.py checks the shared library's.
names() { nm --defined-only --format=just-symbols "$@" | sort; }
diff <(names --dynamic "$prefix/lib/libsymheap.so") <(names --extern-only "$prefix/lib/libsymheap.a")

# Another library in Rust brings a second copy of the standard library.
echo '#[no_mangle] extern "C" fn other() { println!("other") }' >other.rs
rustc --crate-type=staticlib other.rs
cc hello.c -I"$prefix/include" "$prefix/lib/libsymheap.a" -Wl,--undefined=other libother.a \
    -pthread -ldl -lm -lrt -o beside-rust
runs beside-rust

# A program that has left its tree says so, once.
cp "$prefix/bin/symheap" .
if timeout -k 5 60 ./symheap demo 2>output; then exit 1; fi
test "$(grep -c 'stencil" is missing; run symheap from an install tree' output)" = 1

for page in symheap symheap-demo symheap-run oshrun oshcc oshc++; do
    grep "^\.TH $page 1" "$prefix/share/man/man1/$page.1"
done
for program in "$prefix"/bin/*; do
    test -s "$prefix/share/man/man1/${program##*/}.1"
done
test -s "$prefix/share/zsh/site-functions/_oshrun"
test -s "$prefix/share/fish/vendor_completions.d/symheap.fish"
# shellcheck disable=SC2016 # for the inner shell
completed=$(bash -c 'source "$0"; COMP_WORDS=(symheap de) COMP_CWORD=1; _symheap symheap de symheap
    echo "${COMPREPLY[*]}"' "$prefix/share/bash-completion/completions/symheap")
test "$completed" = demo
