# shellcheck shell=bash disable=SC2154 # the variables are stage.sh's
# Sourced by stage.sh after vendor_trees.sh. Stages device/bitcode's entry points: as bitcode under
# both names, and built for the host, where Triton's interpreter calls them.

install -C -m 644 device/bitcode/symheap_device.bc "$prefix/lib/libsymheap_device.bc"
link lib/libsymheap_device.bc nvshmem/lib/libnvshmem_device.bc

on_host=$prefix/lib/libsymheap_device.so
if stale "$on_host" device/bitcode/{alone.cpp,block.hpp,calls.cpp} "$prefix"/include/{*.h,symheap/device*}; then
    say "compiling ${on_host##*/}"
    # shellcheck disable=SC2016 # $ORIGIN is for the dynamic loader
    "${CXX:-c++}" -std=c++17 -O1 -Wall -Wextra -shared -fPIC -fvisibility=hidden -pthread \
        -I"$prefix/include" device/bitcode/{alone,calls}.cpp -L"$prefix/lib" -lsymheap \
        -Wl,-rpath,'$ORIGIN' -o "$on_host"
fi
