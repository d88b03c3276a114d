/* What the tests of host calls need of a GPU's driver, without going through the library. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Opens the GPU heap. Every PE calls it, after each shmem_init. */
void gpu_start(void);

/* The program's own device memory. */
void *gpu_allocate(size_t size);
void gpu_free(void *start);

/* Between device memory and malloc's or the stack. It returns when the bytes are there. */
void gpu_copy(void *dest, const void *source, size_t size);

/* The bytes that the library has had this PE's GPU copy. */
typedef struct {
    uint64_t to_gpu, to_host, within;
} gpu_traffic_t;

/* False if the driver does not count, as a real one does not. */
bool gpu_traffic(gpu_traffic_t *traffic);

#ifdef __cplusplus
}
#endif
