/* Prints what the NVIDIA driver says of its GPUs. Exits with 3 if there is none. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum { NO_GPU = 3 };
/* From cuda.h, which this builds without. */
enum { HOST_NATIVE_ATOMIC_SUPPORTED = 86, VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED = 102 };

static void *driver;

static void *find(const char *name) {
    void *function = dlsym(driver, name);
    if (function) return function;
    printf("the driver has no %s\n", name);
    exit(NO_GPU);
}

static void require(int status, const char *call) {
    if (status == 0) return;
    const char *name = NULL;
    ((int (*)(int, const char **))find("cuGetErrorName"))(status, &name);
    printf("%s failed with %s (%d)\n", call, name ? name : "an unknown error", status);
    exit(NO_GPU);
}

#define CALL(name, parameters, ...) require(((int(*) parameters)find(#name))(__VA_ARGS__), #name)

static const char *has(int device, int attribute) {
    int value;
    CALL(cuDeviceGetAttribute, (int *, int, int), &value, attribute, device);
    return value ? "yes" : "no";
}

int main(void) {
    if (!(driver = dlopen("libcuda.so.1", RTLD_NOW))) {
        puts(dlerror());
        return NO_GPU;
    }
    int version, count;
    CALL(cuInit, (unsigned), 0);
    CALL(cuDriverGetVersion, (int *), &version);
    CALL(cuDeviceGetCount, (int *), &count);
    printf("driver: for CUDA %d.%d, with %d GPUs\n", version / 1000, version % 1000 / 10, count);
    for (int ordinal = 0; ordinal < count; ++ordinal) {
        int device;
        size_t bytes;
        CALL(cuDeviceGet, (int *, int), &device, ordinal);
        CALL(cuDeviceTotalMem_v2, (size_t *, int), &bytes, device);
        printf("GPU %d: %zu MiB; virtual memory management: %s; atomics on host memory: %s\n",
               ordinal, bytes >> 20, has(device, VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED),
               has(device, HOST_NATIVE_ATOMIC_SUPPORTED));
    }
    return count > 0 ? 0 : NO_GPU;
}
