#!/usr/bin/env bash
# tree.sh PREFIX SYCL: builds and job scripts that were written for Intel SHMEM, on PREFIX/ishmem.
set -euxo pipefail
tree=$1/ishmem icpx=$2/bin/icpx
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# The tree's include folder is all that its headers need.
printf '#include <ishmem/config.h>\n#include <ishmem/err.h>\n' >headers.cpp
"$icpx" -fsycl -fsycl-host-only -I"$tree/include" -E headers.cpp -o headers.ii
grep -q ishmemx_put_work_group headers.ii

echo 'void shmem_init(void); int main(void) { shmem_init(); }' >main.c
cc main.c "$tree/lib/libishmem.a" -lpthread -lm -o static
./static
read -ra flags < <(PKG_CONFIG_PATH=$tree/lib/pkgconfig pkg-config --cflags --libs 'ishmem >= 1.5')
cc main.c "${flags[@]}" -o shared
./shared

# A machine with a CPU device and two GPUs.
printf '#!/bin/sh\nprintf "[opencl:cpu]\\n[level_zero:gpu]\\n[level_zero:gpu]\\n"\n' >sycl-ls
chmod +x sycl-ls
masks() {
    # shellcheck disable=SC2016 # each PE expands these
    PATH=$work:$PATH "$tree/../bin/oshrun" -np 3 "$tree/bin/ishmrun" "$@" \
        sh -c 'echo "$PMI_RANK=${ZE_AFFINITY_MASK:-}"' | sort | paste -sd ' '
}
[[ $(masks -c) == "0=0 1=1 2=0" ]]
[[ $(masks --disable-gpu-bind) == "0= 1= 2=" ]]
[[ $(ZE_AFFINITY_MASK=1 masks) == "0=1 1=1 2=1" ]]
