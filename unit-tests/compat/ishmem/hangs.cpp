// Programs for Intel SHMEM that cannot finish, and one that can. The argument names one.
#include <ishmem.h>
#include <ishmemx.h>
#include <unistd.h>

#include <string>

int main(int, char **argv) {
    const std::string how = argv[1];
    // Intel SHMEM's programs often start their OpenSHMEM themselves.
    if (how == "nested" || how == "both") shmem_init();
    ishmem_init();
    const bool is_last = ishmem_my_pe() == ishmem_n_pes() - 1;
    int *flag = static_cast<int *>(ishmem_calloc(1, sizeof *flag));

    if (how == "deadlock" && is_last) ishmem_int_wait_until(flag, ISHMEM_CMP_EQ, 1);
    if (how == "deadlock") ishmem_barrier_all();
    if (how == "mismatch") ishmem_sum_reduce(flag, flag, is_last);
    if (how == "gone" && is_last) return 0;
    if (how == "gone") ishmem_sync_all();
    if (how == "both" && is_last) shmem_int_wait_until(flag, SHMEM_CMP_EQ, 1);
    if (how == "both") ishmem_wait_until(flag, ISHMEM_CMP_EQ, 2);

    if (is_last) ishmemx_int_wait_until_on_queue(flag, ISHMEM_CMP_EQ, 1, sycl::queue());
    if (how == "late" && is_last) {
        // For longer than finalize would let the wait last.
        std::thread([flag] { sleep(7), ishmem_int_atomic_set(flag, 1, ishmem_my_pe()); }).detach();
    }
    if (how == "free" || how == "late") ishmem_free(flag);
    ishmem_finalize();
    if (is_last) std::puts("passed");
}
