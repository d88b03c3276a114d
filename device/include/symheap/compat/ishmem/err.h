// The macros for messages that Intel SHMEM's examples use. Each takes printf's arguments.
#pragma once

#include <cstdio>
#include <cstdlib>

#include "../ishmemx.h"

#define ISHMEM_ERROR_MSG(...) \
    (std::fprintf(stderr, "%s:%d: ", __FILE__, __LINE__), std::fprintf(stderr, __VA_ARGS__))
#define RAISE_ERROR_MSG(...) (ISHMEM_ERROR_MSG(__VA_ARGS__), std::exit(1))
#define ISHMEM_CHECK_GOTO_MSG(status, label, ...) \
    do {                                          \
        if (status) {                             \
            ISHMEM_ERROR_MSG(__VA_ARGS__);        \
            goto label;                           \
        }                                         \
    } while (0)
