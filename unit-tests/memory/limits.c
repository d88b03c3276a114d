/* A job whose real use fits its limits runs. Usage: limits ADDRESS_MIB FILE_MIB, where 0 is none. */
#include <sys/resource.h>

#include "memory.h"

static long statics[20 * MIB / sizeof(long)];
static size_t addresses;

static void limit(int resource, size_t bytes) {
    if (bytes) CHECK_EQ(setrlimit(resource, &(struct rlimit){bytes, bytes}), 0);
}

static size_t unused_addresses(void) {
    size_t pages;
    FILE *sizes = fopen("/proc/self/statm", "r");
    CHECK(sizes && fscanf(sizes, "%zu", &pages) == 1);
    fclose(sizes);
    return addresses - pages * (size_t)sysconf(_SC_PAGESIZE);
}

/* The size of a block whose copies take most of the addresses, and more than a file holds. */
static size_t large(void) {
    if (!addresses) return 200 * MIB;
    return addresses / 2 / (size_t)atoi(getenv("TEST_PES_PER_NODE")) / MIB * MIB;
}

static void the_library_leaves_room(void) {
    if (addresses) CHECK(unused_addresses() > addresses / 2);
}

static void static_data_is_shared(void) { check_reachable(statics, sizeof statics); }

static void a_large_block_fits_and_gives_its_addresses_back(void) {
    char *small = shmem_malloc(64), *block = shmem_malloc(large());
    check_reachable(block, large());
    shmem_free(block);
    the_library_leaves_room();
    check_reachable(small, 64);
    shmem_free(small);
}

static void a_block_grows_in_steps(void) {
    char *block = NULL;
    for (size_t step = 1; step <= 4; step++) {
        block = shmem_realloc(block, large() / 4 * step);
        check_reachable(block, large() / 4 * step);
    }
    shmem_free(block);
}

static void spaces_take_only_their_size(void) {
    shmemx_space_t spaces[12];
    for (size_t i = 0; i < COUNT(spaces); i++) {
        const size_t size = i == 0 ? large() : KIB;
        spaces[i] = host_space(size);
        check_reachable(shmemx_space_malloc(spaces[i], size), size);
    }
    for (size_t i = 0; i < COUNT(spaces); i++) shmemx_space_destroy(spaces[i]);
    the_library_leaves_room();
}

/* Their areas are mapped as they are needed, and the PEs' numbers of teams differ. */
static void many_teams_meet(void) {
    shmem_team_t team;
    for (int i = 0; i < 80; i++)
        CHECK_EQ(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, 1, NULL, 0, &team), 0);
    CHECK_EQ(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, npes, NULL, 0, &team), 0);
    CHECK_EQ(shmem_team_sync(team), 0);
}

/* The last PE alone has used up its addresses. */
static void one_pes_shortage_is_null_on_all(void) {
    if (!addresses) return;
    char *block = shmem_malloc(KIB);
    fill(block, KIB, me);
    const size_t hoard = me == npes - 1 ? unused_addresses() - 64 * MIB : KIB;
    void *hoarded = mmap(NULL, hoard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(hoarded != MAP_FAILED);
    shmemx_space_t space;
    CHECK(shmem_calloc(large(), 1) == NULL);
    CHECK(shmem_realloc(block, large()) == NULL);
    CHECK(shmemx_space_create(SHMEM_TEAM_WORLD, large(), SHMEMX_SPACE_HOST, &space) != 0);
    CHECK_FILLED(block, KIB, me);
    munmap(hoarded, hoard);
    check_reachable(symmetric(large()), large());
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 3);
    addresses = (size_t)atoi(argv[1]) * MIB;
    limit(RLIMIT_AS, addresses);
    limit(RLIMIT_FSIZE, (size_t)atoi(argv[2]) * MIB);
    start();
    RUN(the_library_leaves_room);
    RUN(static_data_is_shared);
    RUN(a_large_block_fits_and_gives_its_addresses_back);
    RUN(a_block_grows_in_steps);
    RUN(spaces_take_only_their_size);
    RUN(many_teams_meet);
    RUN(one_pes_shortage_is_null_on_all);
    finish();
    shmem_init();
    static_data_is_shared();
    CHECK(all_equal(symmetric(2 * MIB), 2 * MIB, 0));
    shmem_finalize();
    return 0;
}
