// The few calls of the CUDA runtime that nvshmem.h makes. NVIDIA's runtime cannot use the test
// libcuda. The GPU here has 4 processors, and each holds 2 blocks.
#include <cuda.h>
#include <cuda_runtime_api.h>

int pinned_buffers;
unsigned launched_blocks;

const char *cudaGetErrorString(cudaError_t) { return "an error of the test's"; }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return cudaError_t(cuStreamSynchronize(stream));
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *pointer) {
    auto asked = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    unsigned type = 0;
    void *answer = &type;
    const CUresult status = cuPointerGetAttributes(1, &asked, &answer, CUdeviceptr(pointer));
    attributes->type = cudaMemoryType(type);
    return cudaError_t(status);
}

cudaError_t cudaHostRegister(void *start, size_t bytes, unsigned) {
    ++pinned_buffers;
    return cudaError_t(cuMemHostRegister(
        start, bytes, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
}

cudaError_t cudaHostUnregister(void *start) {
    --pinned_buffers;
    return cudaError_t(cuMemHostUnregister(start));
}

cudaError_t cudaGetDevice(int *device) { return cudaError_t(cuCtxGetDevice(device)); }

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr, int) {
    *value = 4;
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *) {
    attributes->maxThreadsPerBlock = 1024;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *, int, size_t) {
    *blocks = 2;
    return cudaSuccess;
}

// It counts only a cooperative launch's blocks.
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *, void **) {
    launched_blocks = 0;
    for (unsigned index = 0; index < config->numAttrs; ++index) {
        const cudaLaunchAttribute &each = config->attrs[index];
        if (each.id != cudaLaunchAttributeCooperative || !each.val.cooperative) continue;
        launched_blocks += config->gridDim.x;
    }
    return cudaSuccess;
}

cudaError_t cudaLaunchCooperativeKernel(const void *, dim3 grid, dim3, void **, size_t,
                                        cudaStream_t) {
    launched_blocks = grid.x * grid.y * grid.z;
    return cudaSuccess;
}
