# shellcheck shell=bash
# Sourced by stage.sh, to stage what builds for NVSHMEM and Intel SHMEM look for.

configure ISHMEMConfig.cmake lib/symheap/compat/lib/cmake/ishmem
configure ISHMEMConfigVersion.cmake lib/symheap/compat/lib/cmake/ishmem
configure NVSHMEMConfig.cmake lib/symheap/compat/lib/cmake/nvshmem
configure NVSHMEMConfigVersion.cmake lib/symheap/compat/lib/cmake/nvshmem
