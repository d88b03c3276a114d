/* mlockall and valgrind touch all that is mapped. Usage: locked never|before|after. */
#include "memory.h"

/* The readable mappings of the library's files. */
static size_t mapped(void) {
    char line[512], access[8];
    size_t start, end, bytes = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    while (fgets(line, sizeof line, maps)) {
        if (!strstr(line, "memfd:symheap")) continue;
        CHECK_EQ(sscanf(line, "%zx-%zx %7s", &start, &end, access), 3);
        if (access[0] == 'r') bytes += end - start;
    }
    fclose(maps);
    return bytes;
}

static void only_what_is_used_is_mapped(void) {
    CHECK(mapped() > 0 && mapped() < 20 * MIB * (size_t)npes);
}

static void the_heap_grows(void) {
    char *block = shmem_malloc(8 * MIB);
    check_reachable(block, 8 * MIB);
    CHECK(mapped() < 28 * MIB * (size_t)npes);
    memset(block, 1, 8 * MIB);
    shmem_free(block);
    CHECK(all_equal(symmetric(8 * MIB), 8 * MIB, 0));
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    if (!strcmp(argv[1], "before")) CHECK_EQ(mlockall(MCL_CURRENT | MCL_FUTURE), 0);
    start();
    RUN(only_what_is_used_is_mapped);
    if (!strcmp(argv[1], "after")) CHECK_EQ(mlockall(MCL_CURRENT | MCL_FUTURE), 0);
    RUN(the_heap_grows);
    return finish();
}
