// Defines the kernel that carries out one family of the calls on CUDA streams.
#pragma once

#include <symheap/stream/interpret.hpp>

#define INTERPRETER(family)                                                                    \
    extern "C" __global__ void __launch_bounds__(symheap::detail::threads_for(                 \
        symheap::detail::Family::family)) symheap_##family(symheap::detail::Command command) { \
        symheap::detail::interpret<symheap::detail::Family::family>(                           \
            command, cooperative_groups::this_thread_block(), {blockIdx.x, gridDim.x});        \
    }
