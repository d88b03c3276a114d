#!/usr/bin/env bash
# Builds the library and the programs, and stages them in $BUILD/prefix. A file whose contents
# are unchanged keeps its time stamp, so nothing downstream is rebuilt for it.
source "$(dirname "$0")/common.sh"
scripts/need.sh cargo cc

profile=${PROFILE:-release}
case $profile in
release) cargo build --locked --release ;;
quick)
    cargo build --locked --profile quick --config 'profile.quick.inherits="release"' \
        --config 'profile.quick.lto="off"' --config profile.quick.codegen-units=16 \
        --config profile.quick.incremental=true
    ;;
*) die "PROFILE=$profile is not known; use release or quick" ;;
esac
built=${CARGO_TARGET_DIR:-target}/$profile
work=$build/library
version=$(cargo pkgid --package symheap-ffi)
version=${version##*[#@]}
soname=libsymheap.so.0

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

for program in symheap oshrun oshcc oshcxx; do
    install -CD "$built/$program" "$prefix/bin/${program/xx/++}"
done

rm -rf "$work/generated"
mkdir -p "$work/generated" "$prefix/lib"
"$built/symheap-generate" "$work/generated"
for headers in ffi/include device/include; do
    [[ ! -d $headers ]] || cp -R "$headers" "$work/generated"
done
mirror "$work/generated/include" "$prefix/include"
install -C -m 644 "$work/generated/api.c" "$built/libsymheap_ffi.a" "$work"

if stale "$work/api.o" "$work/api.c" "$prefix"/include/*.h ffi/src/*.h "$0"; then
    say "compiling the C API"
    "${CC:-cc}" -O2 -fPIC -Wall -Wextra -Iffi/src -I"$prefix/include" -c "$work/api.c" -o "$work/api.o"
fi
if stale "$prefix/lib/$soname" "$work/api.o" "$work/libsymheap_ffi.a" ffi/exports.map; then
    say "linking $soname"
    # nodelete: the proxy thread and the exit handler must survive a dlclose.
    "${CC:-cc}" -shared "$work/api.o" "$work/libsymheap_ffi.a" -o "$work/$soname" \
        -Wl,--gc-sections,--version-script=ffi/exports.map,-soname,"$soname",-z,defs,-z,nodelete \
        -Wl,--as-needed -pthread -ldl -lm -lrt
    mv "$work/$soname" "$prefix/lib"
fi
ln -sf "$soname" "$prefix/lib/libsymheap.so"

configure symheap.pc lib/pkgconfig
configure symheap-config.cmake lib/cmake/symheap
configure symheap-config-version.cmake lib/cmake/symheap
configure ISHMEMConfig.cmake lib/symheap/compat/lib/cmake/ishmem
configure ISHMEMConfigVersion.cmake lib/symheap/compat/lib/cmake/ishmem
install -CD -m 644 -t "$prefix/share/doc/symheap" LICENSE-APACHE LICENSE-MIT
