/* For tests that use no harness, because with LOADED the library comes from dlopen. */
#pragma once

#include <dlfcn.h>
#include <shmem.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition)                                                            \
    do {                                                                            \
        if (condition) break;                                                       \
        fprintf(stderr, "line %d failed: %s (%m)\n", __LINE__, #condition);         \
        _exit(99);                                                                  \
    } while (0)

#ifdef LOADED
static void *library;
#define CALL(name) ((__typeof__(name) *)dlsym(library, #name))
#else
#define CALL(name) name
#endif

static inline void load(void) {
#ifdef LOADED
    CHECK(!dlsym(RTLD_DEFAULT, "shmem_init") && (library = dlopen("libsymheap.so", RTLD_NOW)));
#endif
}
