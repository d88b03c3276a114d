#!/usr/bin/env bash
# Builds the stencil for $PLATFORM and runs it on $NP PEs, two to a node unless told otherwise.
source "$(dirname "$0")/common.sh"
scripts/need.sh c++ libfabric

# choose_compiler COMMAND TOOLCHAIN: prefers the user's compiler, which matches their driver.
# Sets `libraries` to the folder of its run-time libraries.
choose_compiler() {
    SYMHEAP_CXX=$(command -v "${SYMHEAP_CXX:-$1}") || SYMHEAP_CXX=$(scripts/toolchain.sh "$2")/bin/$1
    export SYMHEAP_CXX
    libraries=$(dirname "$SYMHEAP_CXX")/../lib
}

platform=${PLATFORM:-host}
platform=${platform,,}
platform=${platform//[[:space:]]/}
case $platform in
host) flags=() ;;
sycl)
    choose_compiler icpx sycl
    flags=(-fsycl -Xlinker -rpath -Xlinker "$libraries")
    ;;
cuda)
    choose_compiler nvcc cuda
    flags=(-x cu -arch="${CUDA_ARCH:-sm_90}" -L"$libraries")
    ;;
hip)
    [[ ${SYMHEAP_CXX:-} ]] || scripts/need.sh hipcc
    export SYMHEAP_CXX=${SYMHEAP_CXX:-hipcc} HIP_PLATFORM=amd
    flags=(-x hip --offload-arch="${HIP_ARCH:-gfx90a}")
    ;;
*) die "PLATFORM=$PLATFORM is not known; use host, sycl, cuda or hip" ;;
esac

show_and_run() {
    echo "$*"
    "$@"
}

program=$build/demo/stencil-$platform
mkdir -p "$build/demo"
show_and_run "$prefix/bin/oshc++" -O2 -std=c++17 "${flags[@]}" examples/stencil/stencil.cpp -o "$program"
# --foreground lets Ctrl-C reach oshrun, which ends the PEs.
show_and_run env SYMHEAP_PES_PER_NODE="${SYMHEAP_PES_PER_NODE:-2}" \
    timeout --foreground -v -k 10 300 "$prefix/bin/oshrun" -np "${NP:-4}" "$program"
