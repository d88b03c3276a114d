/* Calls that look wrong but that the specification allows, and the library's own description. */
#include <string.h>

#include "support.h"

static void null_pointers_with_zero_length(void) {
    const shmem_team_t world = SHMEM_TEAM_WORLD;
    shmem_putmem(NULL, NULL, 0, right);
    shmem_getmem(NULL, NULL, 0, right);
    shmem_long_put_nbi(NULL, NULL, 0, right);
    shmem_get128_nbi(NULL, NULL, 0, right);
    shmem_long_iput(NULL, NULL, 1, 1, 0, right);
    shmem_long_iget(NULL, NULL, 1, 1, 0, right);
    shmem_long_ibput(NULL, NULL, 1, 1, 0, 5, right);
    shmem_long_ibget(NULL, NULL, 5, 5, 5, 0, right);
    shmem_pe_quiet(NULL, 0);

    shmem_int_wait_until_all(NULL, 0, NULL, SHMEM_CMP_EQ, 0);
    shmem_int_wait_until_all_vector(NULL, 0, NULL, SHMEM_CMP_EQ, NULL);
    CHECK(shmem_int_wait_until_any_vector(NULL, 0, NULL, SHMEM_CMP_EQ, NULL) == SIZE_MAX);
    CHECK_EQ(shmem_int_wait_until_some(NULL, 0, NULL, NULL, SHMEM_CMP_EQ, 0), 0);
    CHECK_EQ(shmem_int_test_all(NULL, 0, NULL, SHMEM_CMP_EQ, 0), 1);
    CHECK(shmem_int_test_any(NULL, 0, NULL, SHMEM_CMP_EQ, 0) == SIZE_MAX);
    CHECK_EQ(shmem_int_test_some_vector(NULL, 0, NULL, NULL, SHMEM_CMP_EQ, NULL), 0);

    CHECK_EQ(shmem_broadcastmem(world, NULL, NULL, 0, 0), 0);
    CHECK_EQ(shmem_collectmem(world, NULL, NULL, 0), 0);
    CHECK_EQ(shmem_fcollectmem(world, NULL, NULL, 0), 0);
    CHECK_EQ(shmem_alltoallmem(world, NULL, NULL, 0), 0);
    CHECK_EQ(shmem_alltoallsmem(world, NULL, NULL, 1, 1, 0), 0);
    CHECK_EQ(shmem_int_sum_reduce(world, NULL, NULL, 0), 0);
    CHECK_EQ(shmem_int_sum_inscan(world, NULL, NULL, 0), 0);
    CHECK_EQ(shmem_int_sum_exscan(world, NULL, NULL, 0), 0);
}

static void invalid_handles(void) {
    shmem_ctx_quiet(SHMEM_CTX_INVALID);
    shmem_ctx_pe_quiet(SHMEM_CTX_INVALID, &right, 1);
    shmem_ctx_fence(SHMEM_CTX_INVALID);
    shmem_ctx_session_start(SHMEM_CTX_INVALID, SHMEM_CTX_SESSION_BATCH, NULL, 0);
    shmem_ctx_session_stop(SHMEM_CTX_INVALID);
    shmem_ctx_destroy(SHMEM_CTX_INVALID);
    shmem_team_destroy(SHMEM_TEAM_INVALID);

    shmem_team_t team = SHMEM_TEAM_WORLD;
    shmem_team_config_t config = {7};
    CHECK(shmem_ctx_get_team(SHMEM_CTX_INVALID, &team) != 0 && team == SHMEM_TEAM_INVALID);
    CHECK(shmem_team_get_config(team, SHMEM_TEAM_NUM_CONTEXTS, &config) != 0);
    CHECK_EQ(config.num_contexts, 7);
    CHECK(shmem_team_my_pe(team) == -1 && shmem_team_n_pes(team) == -1);
    CHECK_EQ(shmem_team_translate_pe(team, 0, SHMEM_TEAM_WORLD), -1);
    CHECK_EQ(shmem_team_translate_pe(SHMEM_TEAM_WORLD, 0, team), -1);

    /* The specification leaves these to the implementation. */
    static long source = 1, dest;
    CHECK(shmem_team_sync(team) != 0);
    CHECK(shmem_long_sum_reduce(team, &dest, &source, 1) != 0 && dest == 0);
}

static void version_and_name(void) {
    int major = 0, minor = 0;
    char name[SHMEM_MAX_NAME_LEN];
    memset(name, 'x', sizeof name);
    shmem_info_get_version(&major, &minor);
    shmem_info_get_name(name);
    CHECK(major == 1 && minor == 6 && major == SHMEM_MAJOR_VERSION && minor == SHMEM_MINOR_VERSION);
    CHECK(strcmp(name, SHMEM_VENDOR_STRING) == 0);
}

int main(void) {
    start();
    RUN(null_pointers_with_zero_length);
    RUN(invalid_handles);
    RUN(version_and_name);
    return finish();
}
