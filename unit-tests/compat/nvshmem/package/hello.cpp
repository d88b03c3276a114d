#include <nvshmem.h>

int main() {
    // Programs read the release from after the name's first v, and may do so before init.
    char name[NVSHMEM_MAX_NAME_LEN];
    nvshmem_info_get_name(name);
    nvshmem_init();
    printf("PE %d of %d, release %s\n", nvshmem_my_pe(), nvshmem_team_n_pes(NVSHMEMX_TEAM_NODE),
           strchr(name, 'v') + 1);
    nvshmem_finalize();
}
