// Programs for NVSHMEM that cannot finish, on the test libcuda. The argument names one.
#include <nvshmem.h>
#include <unistd.h>

#include <string>

int main(int, char **argv) {
    const std::string how = argv[1];
    if (how == "before-init") nvshmem_quiet();
    nvshmem_init();
    const bool is_last = nvshmem_my_pe() == nvshmem_n_pes() - 1;
    int *flag = static_cast<int *>(nvshmem_calloc(1, sizeof *flag)), local = 0;
    cudaStream_t stream;
    if (cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING)) return 99;

    if (how == "address") nvshmem_int_p(&local, 1, 0);
    if (how == "our-address") shmem_int_p(&local, 1, 0);
    if (how == "queued-address") nvshmemx_int_p_on_stream(&local, 1, 0, stream);
    // NVSHMEM's host cannot wait for a word, so its programs take that from OpenSHMEM.
    if (how == "deadlock" && is_last) shmem_int_wait_until(flag, SHMEM_CMP_EQ, 1);
    if (how == "mismatch" && is_last) nvshmem_finalize();
    if (how == "gone" && is_last) return 0;
    if (how == "killed" && is_last) _exit(0);
    nvshmem_barrier_all();

    if (is_last) nvshmemx_int_wait_until_on_stream(flag, NVSHMEM_CMP_EQ, 1, stream);
    if (how == "timeout") nvshmemx_int_g_on_stream(flag, 0, stream);
    nvshmem_finalize();
}
