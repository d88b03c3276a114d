#!/usr/bin/env bash
# Checks the accesses to symmetric memory, and the buffers that carry them, for undefined behaviour.
source "$(dirname "$0")/common.sh"
scripts/need.sh cc
nightly=$(scripts/toolchain.sh miri)

# Stacked Borrows refuses even a relaxed atomic load through a shared reference, which a put makes.
export PATH=$nightly/bin:$PATH MIRIFLAGS="-Zmiri-tree-borrows -Zmiri-permissive-provenance"
# Miri builds a standard library of its own, which is kept with the toolchain.
export XDG_CACHE_HOME=$nightly/cache CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/nightly
miri() { timeout -v -k 10 600 cargo miri test --locked "$@"; }

miri --package symheap-races
# The other unit tests make system calls that Miri lacks, or take it minutes.
miri --lib --package=symheap-{proxy,base,memory,watchdog} -- \
    buffer:: gpu_jobs:: cpu_mapping:: reports:: weak_order:: an_entry_is_read nodes_never \
    has_left pes_in_one_state usage:: absurd_requests space::
