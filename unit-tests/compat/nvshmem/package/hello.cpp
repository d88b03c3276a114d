#include <nvshmem.h>

int main() {
    nvshmem_init();
    printf("PE %d of %d\n", nvshmem_my_pe(), nvshmem_team_n_pes(NVSHMEMX_TEAM_NODE));
    nvshmem_finalize();
}
