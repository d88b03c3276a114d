#!/usr/bin/env bash
# ishmrun [OPTION...] PROGRAM...: goes between a launcher and the program, as Intel SHMEM's does, and
# gives each PE of a machine one of its GPUs. Cores are the launcher's to bind.
set -euo pipefail

chooses=true
while [[ ${1:-} == -* ]]; do
    case $1 in
    --disable-cpu-bind | --enable-xpu-smi) ;;
    --disable-gpu-bind | --disable-bind) chooses=false ;;
    *)
        [[ $1 =~ ^-[cgnx]+$ ]] || break
        [[ $1 != *[gn]* ]] || chooses=false
        ;;
    esac
    shift
done
if [[ ${1:--} == -* ]]; then
    echo "usage: ishmrun [-g | --disable-gpu-bind] PROGRAM [ARGUMENT...]" >&2
    [[ ${1:-} == -h || ${1:-} == --help ]] && exit || exit 2
fi

if $chooses && [[ ! ${ZE_AFFINITY_MASK:-} ]]; then
    rank=${MPI_LOCALRANKID:-${OMPI_COMM_WORLD_LOCAL_RANK:-${PALS_LOCAL_RANKID:-}}}
    rank=${rank:-${SLURM_LOCALID:-${PMI_RANK:-0}}}
    if ! command -v sycl-ls >/dev/null; then
        echo "ishmrun: sycl-ls is not on PATH, so GPUs cannot be counted; add it, or pass -g" >&2
        exit 1
    fi
    gpus=$(sycl-ls 2>/dev/null | grep -c '^\[level_zero:gpu' || true)
    ((gpus == 0)) || export ZE_AFFINITY_MASK=$((rank % gpus))
fi
exec "$@"
