# shellcheck shell=bash disable=SC2154 # the variables are stage.sh's
# Sourced by stage.sh. Stages $prefix/nvshmem and $prefix/ishmem, which are laid out as those
# libraries' own installations are, so that their users' builds need no change.

compat=$prefix/include/symheap/compat

# forward TREE HEADER...: gives the tree a header that includes each of those in $compat, through
# the link include/_symheap. Ninja shortens paths as text, so no `..` may lead back across a link.
forward() {
    local header slashes
    for header in "${@:2}"; do
        slashes=${header//[^\/]/}
        install -D /dev/stdin "$1/include/$header" \
            <<<"#include \"${slashes//\//../}_symheap/symheap/compat/$header\""
    done
}

# package TREE NAME VERSION: the tree's CMake package.
package() {
    local folder=$1/lib/cmake/${2,,}
    install -D -t "$folder" "ffi/vendors/${2,,}/$2Config.cmake"
    sed -e "s/@NAME@/$2/g" -e "s/@TREE@/${2,,}/g" -e "s/@VERSION@/$3/g" \
        ffi/vendors/ConfigVersion.cmake.in >"$folder/$2ConfigVersion.cmake"
}

# version_in HEADER PREFIX: joins the header's PREFIX_MAJOR_VERSION, minor and patch with dots.
version_in() { sed -nE "s/^#define $2_(MAJOR|MINOR|PATCH)_VERSION //p" "$1" | paste -sd .; }

# link TARGET NAME...: makes each name a relative link to the target, all under $prefix.
link() {
    local name
    for name in "${@:2}"; do
        mkdir -p "$prefix/${name%/*}"
        ln -sfn "$(realpath -ms --relative-to="$prefix/${name%/*}" "$prefix/$1")" "$prefix/$name"
    done
}

# The tree's one real library. host_library.c says what it is for.
link_nvshmem_host() {
    local headers=("$compat/nvshmem.h" "$prefix"/include/symheap/nvshmem/*.hpp)
    {
        "${CROSS_COMPILE:-}nm" --dynamic --defined-only --portability "$prefix/lib/$shared" |
            sed 's/\([^ ]*\).*/OURS(\1)/'
        grep -ohP '\bnvshmemx?_\w+(?=\()' "${headers[@]}" | grep -vP '_(warp|warpgroup|block)$' | sort -u |
            sed 's/.*/THEIRS(&)/'
    } >"$work/generated/symbols.h"
    install -C -m 644 "$work/generated/symbols.h" "$work"
    stale "$1" "$work/symbols.h" ffi/vendors/nvshmem/host_library.* || return 0
    # The soname is not NVIDIA's, so a rebuilt binary never gets NVIDIA's library in its place.
    # shellcheck disable=SC2016 # $ORIGIN is for the dynamic loader
    "${CC:-cc}" -shared -fPIC -Wall -Wextra -I"$work" ffi/vendors/nvshmem/host_library.c -o "$1" \
        -Wl,--version-script=ffi/vendors/nvshmem/host_library.map,-soname,"$filter" \
        -Wl,--filter="$soname",-rpath,'$ORIGIN' -ldl
}

stage_nvshmem() {
    local tree=$work/generated/nvshmem filter=libsymheap_nvshmem.${soname#*.} headers header
    mapfile -t headers < <(cd "$compat" && find . -type f ! -name 'symheap_*' ! -path './ishmem*' -printf '%P\n')
    forward "$tree" "${headers[@]}"
    # Builds read the version from these files' text.
    for header in {c_api,non_abi}/nvshmem_version.h; do
        cp device/include/symheap/nvshmem/version.hpp "$tree/include/$header"
    done
    package "$tree" NVSHMEM "$(version_in "$tree/include/c_api/nvshmem_version.h" NVSHMEM_VENDOR)"
    install -D -t "$tree/share/deep_ep" ffi/vendors/nvshmem/ibgda_device.cuh
    # All code for kernels is in the headers. nvlink warns of an archive with no object at all.
    "${CC:-cc}" -c -x c /dev/null -o "$work/empty.o"
    "${CROSS_COMPILE:-}ar" crD "$tree/lib/libnvshmem_device.a" "$work/empty.o"
    link_nvshmem_host "$work/libnvshmem_host.so.3"
    cp "$work/libnvshmem_host.so.3" "$tree/lib"
    mirror "$tree" "$prefix/nvshmem"
    link nvshmem/lib/libnvshmem_host.so.3 "nvshmem/lib/$filter"
    link "lib/$soname" nvshmem/lib/{libnvshmem_host.so,"$soname"}
    link lib/libsymheap.a nvshmem/lib/libnvshmem.a
    link bin/oshrun nvshmem/bin/nvshmrun
    link include nvshmem/include/_symheap
}

stage_ishmem() {
    local tree=$work/generated/ishmem release
    release=$(version_in "$compat/ishmem.h" ISHMEM)
    forward "$tree" ishmem.h ishmemx.h ishmem/{config,err}.h
    package "$tree" ISHMEM "$release"
    sed "s/@VERSION@/$release/" ffi/vendors/ishmem/ishmem.pc | install -D /dev/stdin "$tree/lib/pkgconfig/ishmem.pc"
    mirror "$tree" "$prefix/ishmem"
    link "lib/$soname" ishmem/lib/{libishmem.so,"$soname"}
    link lib/libsymheap.a ishmem/lib/libishmem.a
    link include ishmem/include/_symheap
    install -CD ffi/vendors/ishmem/ishmrun.sh "$prefix/ishmem/bin/ishmrun"
}

stage_nvshmem
stage_ishmem
# As an entry of CMAKE_PREFIX_PATH, this folder stands for both trees.
for package in "$prefix"/{nvshmem,ishmem}/lib/cmake/*/*; do
    link "${package#"$prefix"/}" "lib/symheap/compat/${package#"$prefix"/*/}"
done
