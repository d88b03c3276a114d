// NVSHMEM's types and constants, with its values. Programs include <nvshmem.h>.
#pragma once

#if !defined(__cplusplus) || __cplusplus < 201703L
#error "symheap: nvshmem.h needs C++17 or later; compile with -std=c++17"
#endif

#ifdef NVSHMEMX_ENABLE_TRANSPORT_POLICY
#error "symheap: a call's route follows from its target; drop NVSHMEMX_ENABLE_TRANSPORT_POLICY"
#endif
#define NVSHMEMX_TRANSPORT_POLICY_AVAILABLE 0

#include "../compat/symheap_shmem.h"
#include "version.hpp"

#ifndef SYMHEAP_NOT_ATTACHED
#define SYMHEAP_NOT_ATTACHED                                                                       \
    "symheap: a kernel called the library before it was ready; call nvshmem_init before launching " \
    "it, and nvshmemx_cumodule_init if the program loads its module"
#endif

// Programs count on nvshmem.h for all of these.
#include <assert.h>
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <errno.h>
#include <limits.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "operators.hpp"

// The version of OpenSHMEM that NVSHMEM reports.
#define NVSHMEM_MAJOR_VERSION 1
#define NVSHMEM_MINOR_VERSION 3
#define NVSHMEM_VENDOR_VERSION                                                   \
    (NVSHMEM_VENDOR_MAJOR_VERSION * 10000 + NVSHMEM_VENDOR_MINOR_VERSION * 100 + \
     NVSHMEM_VENDOR_PATCH_VERSION)
#define SYMHEAP_QUOTED_(major, minor, patch) #major "." #minor "." #patch
#define SYMHEAP_DOTTED_(...) SYMHEAP_QUOTED_(__VA_ARGS__)
// Programs read the release from after the name's first v.
#define NVSHMEM_VENDOR_STRING                                                       \
    SHMEM_VENDOR_STRING " for NVSHMEM v" SYMHEAP_DOTTED_(                           \
        NVSHMEM_VENDOR_MAJOR_VERSION, NVSHMEM_VENDOR_MINOR_VERSION, NVSHMEM_VENDOR_PATCH_VERSION)
#define NVSHMEM_MAX_NAME_LEN SHMEM_MAX_NAME_LEN

enum nvshmemx_thread_support_t : int {
    NVSHMEM_THREAD_SINGLE = SHMEM_THREAD_SINGLE,
    NVSHMEM_THREAD_FUNNELED = SHMEM_THREAD_FUNNELED,
    NVSHMEM_THREAD_SERIALIZED = SHMEM_THREAD_SERIALIZED,
    NVSHMEM_THREAD_MULTIPLE = SHMEM_THREAD_MULTIPLE
};

enum nvshmemx_init_status_t : int {
    NVSHMEM_STATUS_NOT_INITIALIZED,
    NVSHMEM_STATUS_IS_BOOTSTRAPPED,
    NVSHMEM_STATUS_IS_INITIALIZED,
    NVSHMEM_STATUS_LIMITED_MPG,
    NVSHMEM_STATUS_FULL_MPG,
    NVSHMEM_STATUS_INVALID = INT_MAX
};

enum nvshmemx_status : int {
    NVSHMEMX_SUCCESS,
    NVSHMEMX_ERROR_INVALID_VALUE,
    NVSHMEMX_ERROR_OUT_OF_MEMORY,
    NVSHMEMX_ERROR_NOT_SUPPORTED,
    NVSHMEMX_ERROR_SYMMETRY,
    NVSHMEMX_ERROR_GPU_NOT_SELECTED,
    NVSHMEMX_ERROR_COLLECTIVE_LAUNCH_FAILED,
    NVSHMEMX_ERROR_INTERNAL
};

inline const char *nvshmemx_status_string(int status) {
    static constexpr const char *NAMES[] = {
        "NVSHMEMX_SUCCESS",
        "NVSHMEMX_ERROR_INVALID_VALUE",
        "NVSHMEMX_ERROR_OUT_OF_MEMORY",
        "NVSHMEMX_ERROR_NOT_SUPPORTED",
        "NVSHMEMX_ERROR_SYMMETRY",
        "NVSHMEMX_ERROR_GPU_NOT_SELECTED",
        "NVSHMEMX_ERROR_COLLECTIVE_LAUNCH_FAILED",
        "NVSHMEMX_ERROR_INTERNAL"};
    return status >= 0 && status <= NVSHMEMX_ERROR_INTERNAL ? NAMES[status] : "an unknown status";
}

using nvshmem_team_t = int32_t;
using nvshmemx_team_t = nvshmem_team_t;
using nvshmemx_team_uniqueid_t = uint64_t;
using nvshmemx_qp_handle_t = int;

enum nvshmemx_qp_handle_index_t : int {
    NVSHMEMX_QP_HOST,
    NVSHMEMX_QP_DEFAULT,
    NVSHMEMX_QP_ANY = INT_MAX,
    NVSHMEMX_QP_ALL = INT_MAX
};

enum nvshmem_pe_index_t : int {
    NVSHMEM_PE_INVALID = -1,
    NVSHMEMX_PE_ANY = 1 << 15,
    NVSHMEMX_PE_ALL = 1 << 15
};

enum nvshmemx_smem_amount_t : int {
    NVSHMEMX_SMEM_RECOMMENDED,
    NVSHMEMX_SMEM_MINIMUM,
    NVSHMEMX_SMEM_BARRIERS_ONLY
};

using nvshmemx_region_handle_t = uint64_t;

enum nvshmemx_region_hint_t : uint32_t { NVSHMEMX_REGION_HINT_NONE, NVSHMEMX_REGION_HINT_BATCH_RMA };

struct nvshmemx_region_attrs_t {
    uint32_t hints;
    char reserved[60];
};
#define NVSHMEMX_REGION_ATTRS_INITIALIZER {NVSHMEMX_REGION_HINT_NONE, {0}}

enum nvshmem_team_id_t : int {
    NVSHMEM_TEAM_INVALID = -1,
    NVSHMEM_TEAM_WORLD,
    NVSHMEM_TEAM_SHARED,
    NVSHMEMX_TEAM_NODE,
    NVSHMEMX_TEAM_SAME_MYPE_NODE
};

struct nvshmem_team_config_t {
    int version;
    int num_contexts;
    nvshmemx_team_uniqueid_t uniqueid;
};
#define NVSHMEM_TEAM_CONFIG_INITIALIZER {0, 0, 0}
#define NVSHMEM_TEAM_CONFIG_MASK_NUM_CONTEXTS 1L
#define NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID 2L
#define NVSHMEM_TEAM_NUM_CONTEXTS NVSHMEM_TEAM_CONFIG_MASK_NUM_CONTEXTS

enum : unsigned {
    NVSHMEMX_INIT_WITH_MPI_COMM = 2,
    NVSHMEMX_INIT_WITH_SHMEM = 4,
    NVSHMEMX_INIT_WITH_UNIQUEID = 8
};

// Programs send it as 128 bytes.
struct nvshmemx_uniqueid_t {
    int version;
    char internal[sizeof(shmemx_uniqueid_t)];
};
#define NVSHMEMX_UNIQUEID_INITIALIZER {0, {0}}

struct nvshmemx_uniqueid_args_t {
    int version;
    nvshmemx_uniqueid_t *id;
    int myrank, nranks;
};
#define NVSHMEMX_UNIQUEID_ARGS_INITIALIZER {0, nullptr, -1, -1}

struct nvshmemx_init_args_t {
    int version;
    nvshmemx_uniqueid_args_t uid_args;
    // The GPU to use, or -1.
    int cuda_device_id;
};
#define NVSHMEMX_INIT_ARGS_INITIALIZER {0, NVSHMEMX_UNIQUEID_ARGS_INITIALIZER, -1}

struct nvshmemx_init_attr_t {
    int version;
    // The address of an MPI_Comm.
    void *mpi_comm;
    nvshmemx_init_args_t args;
};
// Programs often set only the fields that they need. `cuda_device_id` counts only with this version.
#define NVSHMEM_INIT_ATTR_V2_IDENTIFIER 0x20090
#define NVSHMEMX_INIT_ATTR_INITIALIZER \
    {NVSHMEM_INIT_ATTR_V2_IDENTIFIER, nullptr, NVSHMEMX_INIT_ARGS_INITIALIZER}

// It is not documented, but the helpers of NVSHMEM's performance tests use it.
#define NVSHMEMI_ERROR_PRINT(...) ((void)fprintf(stderr, __VA_ARGS__), (void)fputc('\n', stderr))
