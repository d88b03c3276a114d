/* Under ulimit -f, each memory file takes a descriptor. */
#include <sys/resource.h>

#include "memory.h"

#define FILE_BYTES (4 * MIB)
#define SOFT_LIMIT 100
#define LARGE ((SOFT_LIMIT + 10) * FILE_BYTES)

static struct rlimit descriptors(void) {
    struct rlimit limit;
    CHECK_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
    return limit;
}

static void check_ends(char *block, size_t size) {
    CHECK(block);
    check_reachable(block, 8);
    check_reachable(block + size - 8, 8);
}

/* A space that is destroyed leaves its room to the next. */
static void spaces_raise_the_soft_limit_once(void) {
    rlim_t soft[2];
    for (size_t i = 0; i < COUNT(soft); i++) {
        shmemx_space_t space = host_space(LARGE / (size_t)npes);
        check_ends(shmemx_space_malloc(space, LARGE / (size_t)npes), LARGE / (size_t)npes);
        shmemx_space_destroy(space);
        soft[i] = descriptors().rlim_cur;
    }
    CHECK_EQ(soft[0], soft[1]);
}

static void the_heap_raises_the_soft_limit(void) {
    check_ends(shmem_malloc(2 * LARGE / (size_t)npes), 2 * LARGE / (size_t)npes);
}

/* The last PE only receives the files. */
static void one_pes_hard_limit_is_null_on_all(void) {
    const rlim_t soft = descriptors().rlim_cur;
    if (me == npes - 1) CHECK_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){soft, soft}), 0);
    shmemx_space_t space;
    CHECK(shmem_malloc(LARGE / (size_t)npes) == NULL);
    CHECK(shmemx_space_create(SHMEM_TEAM_WORLD, LARGE, SHMEMX_SPACE_HOST, &space) != 0);
    check_ends(shmem_malloc(MIB), MIB);
}

int main(void) {
    CHECK_EQ(setrlimit(RLIMIT_FSIZE, &(struct rlimit){FILE_BYTES, FILE_BYTES}), 0);
    start();
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){SOFT_LIMIT, descriptors().rlim_max}), 0);
    RUN(spaces_raise_the_soft_limit_once);
    RUN(the_heap_raises_the_soft_limit);
    RUN(one_pes_hard_limit_is_null_on_all);
    return finish();
}
