/*
 * An allocation that a control group could not back is NULL. Making a real group takes privileges,
 * so the library is shown a folder of files that say what the kernel's would. Its limit is on the
 * parent of the PEs' group.
 */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "memory.h"

/* Each PE's share. */
#define SHARE (100 * MIB)

static char folder[64];
static bool is_shown;

/* The library's files are opened through this. None that it opens here is created. */
int open64(const char *path, int flags, ...) {
    char shown[128];
    if (is_shown && (!strcmp(path, "/proc/self/cgroup") || !strcmp(path, "/proc/self/mountinfo"))) {
        snprintf(shown, sizeof shown, "%s%s", folder, strrchr(path, '/'));
        path = shown;
    }
    return (int)syscall(SYS_openat, AT_FDCWD, path, flags, 0600);
}

static const char *in_folder(const char *name) {
    static char path[128];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

/* Every PE writes every file, so each appears whole. */
static void publish(const char *name, const char *text) {
    char draft[128];
    snprintf(draft, sizeof draft, "%s/draft-%d", folder, getpid());
    FILE *file = fopen(draft, "w");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
    CHECK_EQ(rename(draft, in_folder(name)), 0);
}

/* Says what the group holds for each PE: memory in use, and files that it could drop. */
static void charge(size_t used, size_t cached) {
    char text[64];
    shmem_barrier_all();
    snprintf(text, sizeof text, "%zu\n", (used + cached) * (size_t)npes);
    publish("memory.current", text);
    snprintf(text, sizeof text, "inactive_file %zu\n", cached * (size_t)npes);
    publish("memory.stat", text);
    shmem_barrier_all();
}

static void make_group(void) {
    char text[128];
    snprintf(folder, sizeof folder, "cgroup-%d", getppid());
    CHECK(mkdir(folder, 0700) == 0 || errno == EEXIST);
    publish("cgroup", "0::/step\n");
    snprintf(text, sizeof text, "1 1 0:1 / /proc/self/cwd/%s rw - cgroup2 none rw\n", folder);
    publish("mountinfo", text);
    snprintf(text, sizeof text, "%zu\n", SHARE * (size_t)atoi(getenv("TEST_PES")));
    publish("memory.max", text);
    publish("memory.swap.max", "0\n");
    publish("memory.swap.current", "0\n");
    is_shown = true;
}

static void remove_group(void) {
    const char *names[] = {"cgroup",      "mountinfo",       "memory.max",         "memory.current",
                           "memory.stat", "memory.swap.max", "memory.swap.current"};
    for (size_t i = 0; i < COUNT(names); i++) CHECK_EQ(unlink(in_folder(names[i])), 0);
    CHECK_EQ(rmdir(folder), 0);
}

static void the_limit_is_shared(void) {
    charge(0, 0);
    CHECK(shmem_malloc(SHARE + MIB) == NULL);
    char *block = shmem_malloc(SHARE - 8 * MIB);
    CHECK(block);
    shmem_free(block);
}

static void untouched_blocks_count(void) {
    shmemx_space_t space = host_space(SHARE);
    char *first = shmem_malloc(60 * MIB), *second = shmemx_space_malloc(space, 30 * MIB);
    CHECK(first && second);
    first[0] = 7;
    CHECK(shmem_calloc(20 * MIB, 1) == NULL);
    CHECK(shmem_realloc(first, 80 * MIB) == NULL);
    CHECK(shmemx_space_malloc(space, 20 * MIB) == NULL);
    CHECK_EQ(first[0], 7);
    shmemx_space_destroy(space);
    CHECK((first = shmem_realloc(first, 80 * MIB)));
    shmem_free(first);
}

static void touched_blocks_count_once(void) {
    char *first = memset(symmetric(50 * MIB), 1, 50 * MIB);
    charge(50 * MIB, 0);
    shmem_free(symmetric(40 * MIB));
    shmem_free(first);
}

static void other_memory_counts_and_caches_do_not(void) {
    static char statics[30 * MIB];
    char *volatile all = statics;
    memset(all, 1, sizeof statics);
    charge(30 * MIB, 69 * MIB);
    char *first = symmetric(40 * MIB);
    CHECK(shmem_align(4 * KIB, 40 * MIB) == NULL);
    shmem_free(symmetric(20 * MIB));
    shmem_free(first);
}

static void what_a_loop_keeps_gives_way(void) {
    charge(0, 0);
    char *low = symmetric(60 * MIB), *fence = symmetric(MIB);
    shmem_free(low);
    shmem_free(symmetric(70 * MIB));
    for (int turn = 0; turn < 4; turn++) shmem_free(symmetric(60 * MIB));
    shmem_free(symmetric(70 * MIB));
    shmem_free(fence);
}

int main(void) {
    make_group();
    start();
    RUN(the_limit_is_shared);
    RUN(untouched_blocks_count);
    RUN(touched_blocks_count_once);
    RUN(other_memory_counts_and_caches_do_not);
    RUN(what_a_loop_keeps_gives_way);
    if (me == 0) remove_group();
    return finish();
}
