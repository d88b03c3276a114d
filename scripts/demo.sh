#!/usr/bin/env bash
# Builds the stencil for $PLATFORM and runs it on $NP PEs, as two nodes unless told otherwise.
# With no $PLATFORM it takes an NVIDIA GPU if there is one, and otherwise host threads.
source "$(dirname "$0")/common.sh"
scripts/need.sh c++ libfabric

# choose_compiler COMMAND TOOLCHAIN: prefers the user's compiler, which matches their driver, to the
# pinned toolchain.
# Sets `libraries` to the folder of that compiler's run-time libraries.
choose_compiler() {
    SYMHEAP_CXX=$(command -v "${SYMHEAP_CXX:-$1}") || SYMHEAP_CXX=$(scripts/toolchain.sh "$2")/bin/$1
    export SYMHEAP_CXX
    libraries=$(dirname "$SYMHEAP_CXX")/../lib
}

# Prints the compute capability of the first NVIDIA GPU that programs may use, such as 9.0.
nvidia_gpu() {
    local first=${CUDA_VISIBLE_DEVICES-0}
    first=${first%%,*}
    [[ $first && $first != -* ]] || return 0
    # nvidia-smi does not take the name of a MIG instance.
    [[ $first != MIG-* ]] || first=0
    timeout 30 nvidia-smi --id="$first" --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
        grep -Ex '[0-9]+\.[0-9]+' || true
}

capability=$(nvidia_gpu)
platform=${PLATFORM:-}
platform=${platform,,}
platform=${platform//[[:space:]]/}
if [[ -z $platform && $capability ]]; then
    platform=cuda
    say "found an NVIDIA GPU, so the kernels run on CUDA; PLATFORM=host runs them on the CPU"
elif [[ -z $platform ]]; then
    platform=host
    say "found no NVIDIA GPU, so the kernels are host threads; PLATFORM=sycl, cuda or hip chooses"
fi
case $platform in
host) flags=() ;;
sycl)
    choose_compiler icpx sycl
    flags=(-fsycl -Xlinker -rpath -Xlinker "$libraries")
    ;;
cuda)
    choose_compiler nvcc cuda
    capability=${capability:-9.0}
    flags=(-x cu -arch="${CUDA_ARCH:-sm_${capability/./}}" -L"$libraries")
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
pes=${NP:-2}
# A count that is not a number is passed on, for oshrun to report.
[[ $pes =~ ^[1-9][0-9]*$ ]] && per_node=$(((pes + 1) / 2)) || per_node=1
# --foreground lets Ctrl-C reach oshrun, which ends the PEs.
show_and_run env SYMHEAP_PES_PER_NODE="${SYMHEAP_PES_PER_NODE:-$per_node}" \
    timeout --foreground -v -k 10 300 "$prefix/bin/oshrun" -H localhost -np "$pes" "$program"
