// Every routine of NVSHMEM 3.4's API reference is declared. This list is apart from the
// generator's table. The file also has the two kernels whose registers are compared.
#include <nvshmem.h>

// Programs also include its parts by name.
#include <device/nvshmem_coll_defines.cuh>
#include <device/nvshmem_defines.h>
#include <device/nvshmemx_coll_defines.cuh>
#include <device/nvshmemx_collective_launch_apis.h>
#include <device/nvshmemx_defines.h>
#include <device_host/nvshmem_common.cuh>
#include <host/nvshmem_api.h>
#include <host/nvshmem_coll_api.h>
#include <host/nvshmemx_api.h>
#include <host/nvshmemx_coll_api.h>
#include <nvshmem_host.h>
#include <nvshmemx.h>

#define NAME(name) using ::name;
#define PLAIN(name) NAME(nvshmem_##name)
#define EXTENSION(name) NAME(nvshmemx_##name)
#define QUEUED(name) PLAIN(name) EXTENSION(name##_on_stream)
#define EVERY_FORM(name) QUEUED(name) EXTENSION(name##_warp) EXTENSION(name##_block)

#define BITWISE_AMO_TYPES(X) X(uint) X(ulong) X(ulonglong) X(int32) X(int64) X(uint32) X(uint64)
#define AMO_TYPES(X) BITWISE_AMO_TYPES(X) X(int) X(long) X(longlong) X(size) X(ptrdiff)
#define BITWISE_TYPES(X) \
    BITWISE_AMO_TYPES(X) X(uchar) X(ushort) X(int8) X(int16) X(uint8) X(uint16) X(size)
#define ALL_TYPES(X)                                                                   \
    BITWISE_TYPES(X) X(char) X(schar) X(short) X(int) X(long) X(longlong) X(ptrdiff) \
    X(half) X(bfloat16) X(float) X(double)

#define CONTIGUOUS(put, get)                                                      \
    EVERY_FORM(put) EVERY_FORM(put##_nbi) EVERY_FORM(get) EVERY_FORM(get##_nbi) \
    EVERY_FORM(put##_signal) EVERY_FORM(put##_signal_nbi)
#define SIZED(bits) CONTIGUOUS(put##bits, get##bits) EVERY_FORM(iput##bits) EVERY_FORM(iget##bits)
#define REDUCTION(name) EVERY_FORM(name##_reduce) EVERY_FORM(name##_reducescatter)
#define MOVED(T)                                                                     \
    CONTIGUOUS(T##_put, T##_get) EVERY_FORM(T##_iput) EVERY_FORM(T##_iget)           \
    QUEUED(T##_p) QUEUED(T##_g)                                                      \
    EVERY_FORM(T##_alltoall) EVERY_FORM(T##_broadcast) EVERY_FORM(T##_fcollect)      \
    REDUCTION(T##_max) REDUCTION(T##_min) REDUCTION(T##_sum) REDUCTION(T##_prod)
#define BITWISE(T) REDUCTION(T##_and) REDUCTION(T##_or) REDUCTION(T##_xor)
#define FETCHING(T, op) PLAIN(T##_atomic##op) PLAIN(T##_atomic_fetch##op)
#define EXTENDED_AMO(T) PLAIN(T##_atomic_fetch) PLAIN(T##_atomic_set) PLAIN(T##_atomic_swap)
#define AMO(T) EXTENDED_AMO(T) PLAIN(T##_atomic_compare_swap) FETCHING(T, _inc) FETCHING(T, _add)
#define BITWISE_AMO(T) FETCHING(T, _and) FETCHING(T, _or) FETCHING(T, _xor)
#define SEARCH(name) PLAIN(name) PLAIN(name##_vector)
#define SEARCHES(name) PLAIN(name) SEARCH(name##_all) SEARCH(name##_any) SEARCH(name##_some)
#define WAITS(T)                                                              \
    SEARCHES(T##_wait_until) SEARCHES(T##_test) QUEUED(T##_wait_until)        \
    QUEUED(T##_wait_until_all) QUEUED(T##_wait_until_all_vector)

// clang-format off
namespace documented {
ALL_TYPES(MOVED) BITWISE_TYPES(BITWISE)
CONTIGUOUS(putmem, getmem) SIZED(8) SIZED(16) SIZED(32) SIZED(64) SIZED(128)
AMO_TYPES(AMO) BITWISE_AMO_TYPES(BITWISE_AMO) EXTENDED_AMO(float) EXTENDED_AMO(double)
AMO_TYPES(WAITS) WAITS(short) WAITS(ushort)
EVERY_FORM(alltoallmem) EVERY_FORM(broadcastmem) EVERY_FORM(fcollectmem) EVERY_FORM(barrier)
EVERY_FORM(barrier_all) EVERY_FORM(sync) EVERY_FORM(team_sync) EVERY_FORM(sync_all)
PLAIN(fence) QUEUED(quiet) PLAIN(signal_fetch) QUEUED(signal_wait_until)
EXTENSION(signal_op) EXTENSION(signal_op_on_stream)
PLAIN(init) PLAIN(init_thread) PLAIN(query_thread) PLAIN(finalize) PLAIN(global_exit)
PLAIN(my_pe) PLAIN(n_pes) PLAIN(ptr) PLAIN(info_get_name) PLAIN(info_get_version)
PLAIN(malloc) PLAIN(calloc) PLAIN(align) PLAIN(free)
PLAIN(team_my_pe) PLAIN(team_n_pes) PLAIN(team_translate_pe) PLAIN(team_get_config)
PLAIN(team_split_strided) PLAIN(team_split_2d) PLAIN(team_destroy)
EXTENSION(team_init) EXTENSION(team_get_uniqueid)
EXTENSION(init_attr) EXTENSION(init_status) EXTENSION(hostlib_init_attr) EXTENSION(hostlib_finalize)
EXTENSION(get_uniqueid) EXTENSION(set_attr_uniqueid_args) EXTENSION(set_attr_mpi_comm_args)
EXTENSION(cumodule_init) EXTENSION(cumodule_finalize)
EXTENSION(culibrary_init) EXTENSION(culibrary_finalize)
EXTENSION(buffer_register) EXTENSION(buffer_unregister) EXTENSION(buffer_unregister_all)
EXTENSION(buffer_register_symmetric) EXTENSION(buffer_unregister_symmetric)
EXTENSION(collective_launch) EXTENSION(collective_launch_query_gridsize)
EXTENSION(mc_ptr) EXTENSION(vendor_get_version_info)
}
// clang-format on

extern "C" __global__ void ours(float *halo, const float *edge, size_t count, uint64_t *arrived,
                                uint64_t step, int pe) {
    const auto block = cooperative_groups::this_thread_block();
    symheap::put_signal(halo, edge, count, arrived, step, SHMEM_SIGNAL_SET, pe, block);
    symheap::signal_wait_until(arrived, SHMEM_CMP_GE, step);
}

extern "C" __global__ void theirs(float *halo, const float *edge, size_t count, uint64_t *arrived,
                                  uint64_t step, int pe) {
    nvshmemx_float_put_signal_block(halo, edge, count, arrived, step, NVSHMEM_SIGNAL_SET, pe);
    nvshmem_signal_wait_until(arrived, NVSHMEM_CMP_GE, step);
}
