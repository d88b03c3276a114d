#!/usr/bin/env bash
# nvshmem.sh api | mapped PES | proxy: the steps that run one source on NVSHMEM and on symheap.
#
# It builds NVSHMEM's side with this machine's nvcc, and exits with 77 if either is missing.
# NVSHMEM_HOME and CUDA_HOME say where they are.
set -euo pipefail
folder=$(dirname "$(realpath "$0")")/..
# shellcheck source=gpu-check/nvcc.sh
source "$folder/bin/nvcc.sh"
work=${GPU_CHECK_WORK:?run this through run.sh}

skip() {
    echo "$1"
    exit 77
}

if [[ ${NVSHMEM_HOME:-} ]]; then
    homes=("$NVSHMEM_HOME")
else
    # The last place to look is among Python's packages, since PyTorch installs an NVSHMEM.
    mapfile -t homes < <(python3 -c 'import sys; print(*sys.path, sep="\n")' 2>/dev/null)
    homes=(/usr/local/nvshmem /opt/nvshmem /usr "${homes[@]/%//nvidia/nvshmem}")
fi
for home in "${homes[@]}" ""; do
    [[ $home ]] || skip "NVSHMEM was not found; set NVSHMEM_HOME to the folder of its lib"
    header=$(first "$home"/include/{,nvshmem*/}nvshmem.h) &&
        library=$(first "$home"/lib{,64,/*/nvshmem/*}/libnvshmem_host.so.[0-9]) && break
done
nvcc=$(find_nvcc) || skip "nvcc was not found; set CUDA_HOME"

build() {
    [[ ! -e $work/$1 ]] || return 0
    "$nvcc" -O2 -std=c++17 -arch="${CUDA_ARCH:-native}" -rdc=true -I"${header%/*}" \
        "$folder/source/$2" -o "$work/$1.new" -L"${nvcc%/*}/../lib" -L"${library%/*}" \
        -lnvshmem_device -l:"${library##*/}"
    mv "$work/$1.new" "$work/$1"
}
build nvshmem_bench perf-tests/gpu/nvshmem_bench.cu &
build nvshmem_api unit-tests/compat/nvshmem/api.cu &
# run.sh treats a step that prints nothing as hung.
for ((tenths = 0; $(jobs -pr | wc -l) > 0; ++tenths)); do
    ((tenths % 50 != 5)) || echo "building with $nvcc and $library"
    sleep 0.1
done

# NVSHMEM loads its plug-ins by name, and starts through oshrun's PMI. A hang of its own is not
# symheap's, so it has a limit below the step's. One machine needs no network.
inherited=${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
theirs=(timeout --foreground -k 4 18 env "LD_LIBRARY_PATH=${library%/*}:$folder/nvshmem$inherited"
    NVSHMEM_BOOTSTRAP=PMI NVSHMEM_BOOTSTRAP_PMI=PMI NVSHMEM_DISABLE_NCCL=1 NVSHMEM_REMOTE_TRANSPORT=none)
ours=(env "LD_LIBRARY_PATH=$folder/lib$inherited")

case ${1:-} in
api)
    # NVSHMEM may log to the standard output, so only the results count. run.sh must see no cases.
    "${theirs[@]}" symheap run -H localhost -np 1 "$work/nvshmem_api" 2>&1 | tee "$work/theirs" |
        sed 's/^/on NVSHMEM: /'
    "${ours[@]}" symheap run -H localhost -np 1 nvshmem_api 2>&1 | tee "$work/ours" | sed 's/^/on symheap: /'
    [[ $(grep '^result ' "$work/theirs") == "$(grep '^result ' "$work/ours")" ]] ||
        { echo "the two libraries disagree" && exit 1; }
    echo "the two libraries agree"
    exit
    ;;
mapped)
    pes=$2
    # One PE's buffers take over 1 GiB.
    theirs+=(NVSHMEM_SYMMETRIC_SIZE=2G)
    ;;
proxy)
    pes=2
    # NVSHMEM's libfabric transport takes only NICs. With none, its UCX transport runs on shared
    # memory, which reaches only a heap on the host, and does every atomic through GDRCopy.
    echo "Each proxy sends through shared memory, by UCX or by libfabric, to a heap in host memory."
    echo "NVSHMEM gets a stand-in for GDRCopy. Neither a NIC nor the GPU heap is measured."
    theirs+=(NVSHMEM_DISABLE_P2P=1 NVSHMEM_REMOTE_TRANSPORT=ucx NVSHMEM_HEAP_KIND=SYSMEM
        NVSHMEM_SYMMETRIC_SIZE=16M NVSHMEM_CUMEM_GRANULARITY=16M
        # Another release's modules must not join the folder's UCX. Its newer protocols would take
        # NVSHMEM's word that every buffer is a GPU's.
        "UCX_MODULE_DIR=$folder/nvshmem" UCX_PROTO_ENABLE=n UCX_LOG_LEVEL=error)
    ours+=(SYMHEAP_PES_PER_NODE=1 SYMHEAP_PROVIDER=shm)
    ;;
*) echo "usage: nvshmem.sh api | mapped PES | proxy" && exit 2 ;;
esac
compare.sh 3 "${ours[@]}" symheap run -H localhost -np "$pes" nvshmem_bench "$1" -- \
    "${theirs[@]}" symheap run -H localhost -np "$pes" "$work/nvshmem_bench" "$1"
