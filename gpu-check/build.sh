#!/usr/bin/env bash
# Builds $BUILD/gpu-check, a folder to take to a machine with an NVIDIA GPU.
source "$(dirname "$0")/../scripts/common.sh"
scripts/need.sh c++ cmake eu-stack python3 ucx

cuda=${CUDA_HOME:-$(scripts/toolchain.sh cuda)}
[[ -x $cuda/bin/nvcc ]] || die "CUDA_HOME=$cuda has no bin/nvcc; unset it to use the pinned toolkit"
libfabric=$(scripts/toolchain.sh libfabric2)
scripts/python.sh

# The tests build for sm_90. Other GPUs get PTX, which their driver compiles, or code of their own.
arch=${CUDA_ARCH:-}
[[ $arch =~ ^(sm_[0-9]+)?$ ]] || die "CUDA_ARCH=$arch is not of the form sm_80"
code=${arch:-compute_75}
# Line tables let a hang report, a debugger and compute-sanitizer name source lines.
export NVCC_APPEND_FLAGS="-gencode=arch=compute_${code#*_},code=$code -lineinfo -Xcompiler=-g1"
NVCC_APPEND_FLAGS+=" -Xfatbin=-compress-all"
# Another toolkit may be older than 12.8, which brought this option.
[[ ${CUDA_HOME:-} ]] || NVCC_APPEND_FLAGS+=" --compress-mode=size"
work=$build/gpu-check-work/$code-$(cksum <<<"$cuda" | cut -d ' ' -f 1)

# The outer make's job server and variables mean nothing to the build below.
unset MAKEFLAGS MAKELEVEL
cmake -S . -B "$work" -G "Unix Makefiles" --log-level=WARNING -DSYMHEAP_PREFIX="$prefix" \
    -DSYMHEAP_CUDA="$cuda" -DSYMHEAP_OPTIMISE_GPU=ON -DSYMHEAP_LIBFABRIC2="$libfabric" \
    -DSYMHEAP_PYTHON="$build/python" \
    -DSYMHEAP_GPU_CHECK="$build/gpu-check" -DSYMHEAP_GPU_CHECK_ALSO=" and $code"
make -C "$work" --no-print-directory --jobs "$(nproc)" gpu-check-cuda
bytes=$(du -sb "$build/gpu-check" | cut -f 1)
((bytes < 56 << 20)) ||
    die "$build/gpu-check holds $((bytes >> 20)) MiB, but must stay under 56; CUDA_ARCH=sm_90 leaves out the PTX for other GPUs"
say "copy $build/gpu-check, $((bytes >> 20)) MiB, to a machine with an NVIDIA GPU, and run its run.sh"
