// NVSHMEM's init, finalize, memory and modules. NVSHMEM may start before the program has chosen its
// GPU, so CUDA is attached later if need be. That is called *binding* the GPU.
#pragma once

#include "arguments.hpp"

// These come after types.hpp, which checks the version of C++.
#include <atomic>
#include <mutex>
#include <set>

#include "../device/communicator.hpp"

namespace symheap::nvshmem {

extern "C" {
// Both are collective until the GPU is bound. The first binds it only if every PE has chosen one.
void symheap_device_bind_if_chosen(uint32_t abi, const char *routine, bool again);
void symheap_device_bind(uint32_t abi, const char *routine);
// As cudaSetDevice, which a program that does not link CUDA's runtime lacks.
void symheap_device_choose_gpu(const char *routine, int gpu);
bool symheap_device_is_bound(const char *routine);
// Gives a CUmodule or a CUlibrary the state, or detaches it. On failure it prints why.
bool symheap_device_init_module(const char *routine, void *handle, bool is_library, bool attaches);
}

inline namespace SYMHEAP_PLATFORM {

inline void bind(const char *routine) { symheap_device_bind(detail::ABI_VERSION, routine); }

inline void bind_if_chosen(const char *routine, bool again = false) {
    symheap_device_bind_if_chosen(detail::ABI_VERSION, routine, again);
}

// Finishes an init that has returned the thread level `provided`, or -1.
inline int started(const char *routine, int provided) {
    // A library that is loaded later calls init itself, and its kernels get the state then.
    if (provided >= 0) bind_if_chosen(routine, true);
    return provided;
}

inline int init(const char *routine, int requested = NVSHMEM_THREAD_SERIALIZED) {
    return started(routine, detail::symheap_device_init(routine, requested));
}

inline int init_with(const char *routine, unsigned flags, const nvshmemx_init_attr_t *attributes) {
    constexpr int level = NVSHMEM_THREAD_SERIALIZED;
    if (attributes && attributes->version == NVSHMEM_INIT_ATTR_V2_IDENTIFIER &&
        attributes->args.cuda_device_id != -1) {
        symheap_device_choose_gpu(routine, attributes->args.cuda_device_id);
    }
    if (flags == NVSHMEMX_INIT_WITH_MPI_COMM) {
        const void *communicator = not_null(routine, attributes, "attributes")->mpi_comm;
        not_null(routine, communicator, "mpi_comm");
        started(routine, detail::init_with_communicator(routine, level, communicator));
    } else if (flags == NVSHMEMX_INIT_WITH_UNIQUEID) {
        const auto &place = not_null(routine, attributes, "attributes")->args.uid_args;
        const char *id = not_null(routine, place.id, "the attributes' unique ID")->internal;
        started(routine, detail::symheap_device_init_with_uniqueid(routine, level, id, place.myrank,
                                                                   place.nranks));
    } else if (flags == 0 || flags == NVSHMEMX_INIT_WITH_SHMEM) {
        init(routine);
    } else {
        fail(routine, "the flags " + std::to_string(flags) +
                          " name no one way to start; use 0 or one NVSHMEMX_INIT_WITH_ constant");
    }
    return NVSHMEMX_SUCCESS;
}

// NVSHMEM aligns every block to 512 bytes, and programs rely on that for wide accesses.
inline void *allocate(const char *routine, void *caller, size_t count, size_t size,
                      size_t alignment, bool zeroed) {
    const bool is_weaker = alignment != 0 && 512 % alignment == 0;
    return detail::symheap_device_allocate(routine, caller, count, size,
                                           is_weaker ? 512 : alignment, zeroed);
}

inline int init_module(const char *routine, void *handle, bool is_library, bool attaches) {
    if (attaches) bind(routine);
    return symheap_device_init_module(routine, not_null(routine, handle, "the handle"), is_library,
                                      attaches)
               ? NVSHMEMX_SUCCESS
               : NVSHMEMX_ERROR_INTERNAL;
}

inline int refuse(const char *routine, const std::string &reason) {
    detail::symheap_device_warn(routine, reason.c_str());
    return NVSHMEMX_ERROR_INVALID_VALUE;
}

}  // namespace SYMHEAP_PLATFORM

// Any memory that a kernel can reach may be the local side of a transfer. So registering a buffer
// only opens pageable memory to the GPU.
class Buffers {
public:
    static Buffers &all() {
        static Buffers buffers;
        return buffers;
    }

    int add(const char *routine, void *start, size_t bytes) {
        const std::lock_guard<std::mutex> guard(lock_);
        if (!start || bytes == 0 || known_.count(start)) {
            return refuse(routine, "the buffer is empty, or registered; register each once");
        }
        cudaPointerAttributes memory{};
        cudaError_t status = cudaPointerGetAttributes(&memory, start);
        if (!status && memory.type == cudaMemoryTypeUnregistered) {
            detail::block_in(routine, detail::Awaited::driver, [&] {
                status = cudaHostRegister(start, bytes, cudaHostRegisterDefault);
            });
            if (!status) pinned_.insert(start);
        }
        if (status) {
            return refuse(routine, std::string("the GPU's runtime says '") +
                                       cudaGetErrorString(status) + "'; check the buffer's range");
        }
        known_.insert(start);
        return NVSHMEMX_SUCCESS;
    }

    int remove(const char *routine, void *start) {
        const std::lock_guard<std::mutex> guard(lock_);
        if (!known_.erase(start)) {
            return refuse(routine, "no registered buffer starts there; pass what was registered");
        }
        return pinned_.erase(start) && unpin(routine, start) ? NVSHMEMX_ERROR_INTERNAL
                                                             : NVSHMEMX_SUCCESS;
    }

    void clear(const char *routine) {
        const std::lock_guard<std::mutex> guard(lock_);
        for (void *start : pinned_) unpin(routine, start);
        pinned_.clear(), known_.clear();
    }

private:
    static cudaError_t unpin(const char *routine, void *start) {
        cudaError_t status;
        detail::block_in(routine, detail::Awaited::driver,
                         [&] { status = cudaHostUnregister(start); });
        return status;
    }

    std::mutex lock_;
    std::set<void *> known_, pinned_;
};

}  // namespace symheap::nvshmem

inline void nvshmem_init() { symheap::nvshmem::init(__func__); }

inline int nvshmem_init_thread(int requested, int *provided) {
    const int level = symheap::nvshmem::init(__func__, requested);
    if (level < 0) return NVSHMEMX_ERROR_INVALID_VALUE;
    if (provided) *provided = level;
    return NVSHMEMX_SUCCESS;
}

inline int nvshmemx_init_attr(unsigned flags, nvshmemx_init_attr_t *attributes) {
    return symheap::nvshmem::init_with(__func__, flags, attributes);
}

inline int nvshmemx_hostlib_init_attr(unsigned flags, nvshmemx_init_attr_t *attributes) {
    return symheap::nvshmem::init_with(__func__, flags, attributes);
}

inline void nvshmem_finalize() { symheap::detail::symheap_device_finalize(__func__); }

inline void nvshmemx_hostlib_finalize() { symheap::detail::symheap_device_finalize(__func__); }

inline void nvshmem_query_thread(int *provided) {
    symheap::detail::named::query_thread(__func__, provided);
}

inline int nvshmemx_init_status() {
    int initialized;
    shmem_query_initialized(&initialized);
    if (!initialized) return NVSHMEM_STATUS_NOT_INITIALIZED;
    return symheap::nvshmem::symheap_device_is_bound(__func__) ? NVSHMEM_STATUS_IS_INITIALIZED
                                                               : NVSHMEM_STATUS_IS_BOOTSTRAPPED;
}

inline int nvshmemx_get_uniqueid(nvshmemx_uniqueid_t *uniqueid) {
    *symheap::nvshmem::not_null(__func__, uniqueid, "uniqueid") = NVSHMEMX_UNIQUEID_INITIALIZER;
    symheap::detail::symheap_device_get_uniqueid(__func__, uniqueid->internal);
    return NVSHMEMX_SUCCESS;
}

inline int nvshmemx_set_attr_uniqueid_args(int myrank, int nranks,
                                           const nvshmemx_uniqueid_t *uniqueid,
                                           nvshmemx_init_attr_t *attr) {
    symheap::nvshmem::not_null(__func__, attr, "attr")->args.uid_args = {
        0, const_cast<nvshmemx_uniqueid_t *>(uniqueid), myrank, nranks};
    return NVSHMEMX_SUCCESS;
}

inline int nvshmemx_set_attr_mpi_comm_args(void *mpi_comm, nvshmemx_init_attr_t *attr) {
    symheap::nvshmem::not_null(__func__, attr, "attr")->mpi_comm = mpi_comm;
    return NVSHMEMX_SUCCESS;
}

// These are not inlined, so that hang reports can say where a block was allocated.
[[gnu::noinline]] inline void *nvshmem_malloc(size_t size) {
    return symheap::nvshmem::allocate(__func__, __builtin_return_address(0), 1, size, 1, false);
}

[[gnu::noinline]] inline void *nvshmem_calloc(size_t count, size_t size) {
    return symheap::nvshmem::allocate(__func__, __builtin_return_address(0), count, size, 1, true);
}

[[gnu::noinline]] inline void *nvshmem_align(size_t alignment, size_t size) {
    return symheap::nvshmem::allocate(__func__, __builtin_return_address(0), 1, size, alignment,
                                      false);
}

inline void nvshmem_free(void *ptr) {
    symheap::detail::symheap_device_reallocate(__func__, nullptr, ptr, 0);
}

inline int nvshmemx_buffer_register(void *addr, size_t length) {
    return symheap::nvshmem::Buffers::all().add(__func__, addr, length);
}

inline int nvshmemx_buffer_unregister(void *addr) {
    return symheap::nvshmem::Buffers::all().remove(__func__, addr);
}

inline void nvshmemx_buffer_unregister_all() { symheap::nvshmem::Buffers::all().clear(__func__); }

// A handle only chooses a ring (queue_pairs.hpp), so there is nothing to make. The program frees the
// array.
inline int nvshmemx_qp_create(int num_qps, nvshmemx_qp_handle_t **out_qp_array) {
    namespace nv = symheap::nvshmem;
    static std::atomic<unsigned> created;
    nv::not_null(__func__, out_qp_array, "out_qp_array");
    if (num_qps < 1) {
        return nv::refuse(__func__, "num_qps is " + std::to_string(num_qps) + "; ask for 1 or more");
    }
    nv::bind(__func__);
    *out_qp_array = static_cast<int *>(calloc(size_t(num_qps), sizeof **out_qp_array));
    if (!*out_qp_array) return NVSHMEMX_ERROR_OUT_OF_MEMORY;
    for (int index = 0; index < num_qps; ++index) {
        (*out_qp_array)[index] = NVSHMEMX_QP_DEFAULT + 1 + int(created++ % (1u << 30));
    }
    return NVSHMEMX_SUCCESS;
}

inline int nvshmemx_cumodule_init(CUmodule module) {
    return symheap::nvshmem::init_module(__func__, module, false, true);
}

inline int nvshmemx_cumodule_finalize(CUmodule module) {
    return symheap::nvshmem::init_module(__func__, module, false, false);
}

inline int nvshmemx_culibrary_init(CUlibrary library) {
    return symheap::nvshmem::init_module(__func__, library, true, true);
}

inline int nvshmemx_culibrary_finalize(CUlibrary library) {
    return symheap::nvshmem::init_module(__func__, library, true, false);
}
