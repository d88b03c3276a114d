#!/usr/bin/env bash
# Builds the library and the programs, and stages them in $BUILD/prefix. Outside share/, a file
# whose contents are unchanged keeps its time stamp, so nothing downstream is rebuilt for it.
#
# To build for another architecture, arm.sh sets CARGO_BUILD_TARGET, CC, CXX, CROSS_COMPILE (the
# binutils' prefix) and EMULATOR, which runs what has been built.
source "$(dirname "$0")/common.sh"
scripts/need.sh cargo cc c++

profile=${PROFILE:-release}
choose_profile "$profile"
# An install tree has the demo's stencil in libexec/, so --no-default-features keeps it out of `symheap`.
cargo build --locked -p symheap-archive -p symheap-generate -p symheap-cli \
    --no-default-features --features wrappers "${profile_options[@]}"
built=${CARGO_TARGET_DIR:-target}/${CARGO_BUILD_TARGET:+$CARGO_BUILD_TARGET/}$profile
work=$build/library
version=$(cargo pkgid --package symheap-ffi)
version=${version##*[#@]}
shared=libsymheap.so.$version
soname=libsymheap.so.${version%%.*}

# mirror FROM TO: makes the folder TO hold exactly the files of FROM.
mirror() {
    local file
    mkdir -p "$2"
    while IFS= read -rd '' file; do
        install -CD -m 644 "$1/$file" "$2/$file"
    done < <(find "$1" -type f -printf '%P\0')
    while IFS= read -rd '' file; do
        [[ -e $1/$file ]] || rm "$2/$file"
    done < <(find "$2" -type f -printf '%P\0')
}

# stale FILE INPUT...: is the file missing, or older than anything among the inputs?
stale() { [[ ! -e $1 || -n $(find "${@:2}" -type f -newer "$1" -print -quit) ]]; }

# configure TEMPLATE FOLDER: installs cmake/package/TEMPLATE.in with its blanks filled in.
configure() {
    sed -e "s/@VERSION@/$version/g" -e "s/@SONAME@/$soname/g" "cmake/package/$1.in" >"$work/$1"
    install -CD -m 644 "$work/$1" "$prefix/$2/$1"
}

for program in symheap oshrun oshcc oshcxx oshfort; do
    install -CD "$built/$program" "$prefix/bin/${program/xx/++}"
done

rm -rf "$work/generated"
mkdir -p "$work/generated" "$prefix/lib"
${EMULATOR:+"$EMULATOR"} "$built/symheap-generate" "$work/generated"
for headers in ffi/include device/include; do
    [[ ! -d $headers ]] || cp -R "$headers" "$work/generated"
done
mirror "$work/generated/include" "$prefix/include"
install -C -m 644 "$work/generated/api.c" "$built/libsymheap_archive.a" "$work"

if stale "$work/api.o" "$work/api.c" "$prefix"/include/{,symheap/}*.h ffi/src/*.h "$0"; then
    say "compiling the C API"
    # -fexceptions: a profile's record must end when a failure unwinds to a binding.
    "${CC:-cc}" -O2 -fPIC -fexceptions -Wall -Wextra -Iffi/src -I"$prefix/include" -c "$work/api.c" -o "$work/api.o"
fi
# Cargo cannot make these libraries. A cdylib, with cargo-c too, exports only functions that are
# written in Rust. Exporting C's takes a second version script, which GNU ld refuses, or the link
# modifier +export-symbols, which Rust 1.88 lacks. And a staticlib shows all of Rust's symbols.
objects=("$work/api.o" "$work/libsymheap_archive.a")
if stale "$prefix/lib/$shared" "${objects[@]}" ffi/exports.map scripts/archive.sh; then
    say "linking $shared and libsymheap.a"
    # nodelete: the proxy thread and the exit handler must survive a dlclose.
    "${CC:-cc}" -shared "${objects[@]}" -o "$work/$shared" \
        -Wl,--gc-sections,--version-script=ffi/exports.map,-soname,"$soname",-z,defs,-z,nodelete \
        -Wl,--as-needed -pthread -ldl -lm -lrt
    scripts/archive.sh "$work/libsymheap.a" "$work/$shared" "${objects[@]}"
    rm -f "$prefix"/lib/libsymheap.so.*.*
    mv "$work/libsymheap.a" "$work/$shared" "$prefix/lib"
fi
if stale "$prefix/lib/libsymheap_nonshared.a" ffi/src/nonshared.c; then
    for name in my_pe num_pes globalexit; do
        "${CC:-cc}" -O2 -fPIC -I"$prefix/include" -DONLY_$name -c ffi/src/nonshared.c -o "$work/$name.o"
    done
    "${CROSS_COMPILE:-}ar" crsD "$prefix/lib/libsymheap_nonshared.a" "$work"/{my_pe,num_pes,globalexit}.o
fi
ln -sf "$shared" "$prefix/lib/$soname"
ln -sf "$soname" "$prefix/lib/libsymheap.so"

# build_program SOURCE COMPILER...: builds a program that `symheap` runs. It is rebuilt when any
# file in the source's folder changes.
build_program() {
    local name=${1##*/}
    local program=$prefix/libexec/symheap/${name%.*}
    stale "$program" "${1%/*}" examples/*.hpp "$prefix"/include/{*.h,symheap/device*} || return 0
    say "compiling $1"
    mkdir -p "${program%/*}"
    # shellcheck disable=SC2016 # $ORIGIN is for the dynamic loader
    "${@:2}" -O2 -Wall -Wextra -pthread -I"$prefix/include" "$1" \
        -L"$prefix/lib" -lsymheap -Wl,-rpath,'$ORIGIN/../../lib' -o "$program"
}

build_program examples/stencil/stencil.cpp "${CXX:-c++}" -std=c++17
build_program perf-tests/shmem_bench.c "${CC:-cc}"
build_program perf-tests/kernel_bench.cpp "${CXX:-c++}" -std=c++17
build_program perf-tests/phases_bench.cpp "${CXX:-c++}" -std=c++17
build_program perf-tests/patterns_bench.c "${CC:-cc}"

configure symheap.pc lib/pkgconfig
configure symheap-config.cmake lib/cmake/symheap
configure symheap-config-version.cmake lib/cmake/symheap
# shellcheck source=scripts/vendor_trees.sh
source scripts/vendor_trees.sh
# shellcheck source=scripts/bitcode.sh
source scripts/bitcode.sh

share=$work/generated/share
${EMULATOR:+"$EMULATOR"} "$built/symheap" manual "$share"
install -D -t "$share/doc/symheap" LICENSE-APACHE LICENSE-MIT {README,CHANGELOG,CONTRIBUTING}.md
cp -R docs examples "$share/doc/symheap"
# The examples' CMakeLists.txt files build them as tests, and work only in the checkout.
find "$share" -name CMakeLists.txt -delete
# Nothing is built from these files, and `mirror` would skip the man pages' symbolic links.
chmod -R u=rwX,go=rX "$share"
rm -rf "$prefix/share"
mv "$share" "$prefix"
# shellcheck source=scripts/other_names.sh
source scripts/other_names.sh
