# shellcheck shell=bash
# Sourced by the scripts that build with the GPU machine's own CUDA toolkit.

# first FILE...: prints the first that exists.
first() {
    local file
    for file; do
        [[ ! -e $file ]] || { echo "$file" && return; }
    done
    return 1
}

find_nvcc() {
    first "${CUDA_HOME:+$CUDA_HOME/bin/nvcc}" "$(command -v nvcc)" /usr/local/cuda/bin/nvcc
}
