/*
 * What the test libcuda offers beyond the driver's API.
 *
 * It stands in for the NVIDIA driver, on host memory. Device pointers fault when the CPU touches
 * them; copies and kernels run late, in stream order, on its own threads. It ends the process with
 * status 98 on any invalid use, on a call from the proxy, and if a program
 * that has finalized exits with anything still allocated.
 *
 * Streams share CUDA_DEVICE_MAX_CONNECTIONS hardware queues, each of TEST_CUDA_QUEUE_DEPTH. A call
 * that finds one full, loads a module or unpins memory waits with the context's lock held.
 *
 * cuCtxSynchronize during a graph's capture is an invalid use, in every capture mode.
 *
 * Without CU_CTX_SYNC_MEMOPS, cuMemsetD8 takes effect only when a later call must wait for it.
 *
 * TEST_CUDA is a list of switches, for every PE or only for PE TEST_CUDA_PE:
 *
 *   no-gpu           cuInit finds no device
 *   old-driver       the driver is for CUDA 11.4
 *   first-driver     the driver is for CUDA 12.0, so cuCtxSetFlags must not be called
 *   pin-limit        at most 64 MiB of host memory can be pinned
 *   one-gpu          there is one GPU, not two
 *   scarce           others hold all but 80 MiB of the GPU's 256
 *   no-peer-access   a neighbour's memory cannot be mapped
 *   no-peer-atomics  the link between two GPUs has no atomics
 *   full-chip        no kernel of the library's or the driver's starts while one of the program's
 *                    runs in the same context. The driver's do memsets and copies within a GPU
 *   one-context      there is no memory for a second context
 *   gdrcopy          GDRCopy's module is loaded. This library also goes by libgdrapi.so.2
 *   small-bar        GDRCopy can map only 48 MiB
 *   no-keys          do as on a CPU without memory protection keys, where device memory is open to
 *                    every thread while any kernel runs
 */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define TEST_CUDA_QUEUE_DEPTH 1024

/* What this process has asked for so far. */
typedef struct {
    uint64_t copied;                  /* bytes copied asynchronously */
    uint64_t kernels;                 /* launches of the library's kernels */
    uint64_t held_back;               /* those that a full chip delayed */
    uint64_t created, imported;       /* bytes of its own physical memory, and of neighbours' */
    uint64_t locked;                  /* calls that waited for the GPU with the context's lock held */
    uint64_t contexts;                /* made besides the primary ones */
    uint64_t cpu_mapped;              /* bytes that GDRCopy has mapped */
    uint64_t has_peer_access;         /* 1 once it has been enabled */
} test_cuda_counters_t;

void test_cuda_counters(test_cuda_counters_t *counters);

/* The bytes that kernels have combined for the host's reductions. */
uint64_t test_cuda_folded(void);

/* Queues a kernel of the program's on a CUstream. It and its threads can touch device memory. */
void test_cuda_launch(void *stream, void (*kernel)(void *), void *argument);

/* Queues work that takes so long, and in which no thread runs the program's code, as on a GPU. */
void test_cuda_delay(void *stream, unsigned seconds);

/* Does what the first launch of a kernel does under lazy loading: waits for all queued work. */
void test_cuda_load_lazily(void);

/* Runs one on a stream of its own, and waits for it. It needs no context. */
void test_cuda_run(void (*kernel)(void *), void *argument);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
