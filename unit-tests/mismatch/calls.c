/* calls CASE: the last PE makes another collective call than the rest. CMakeLists.txt has the
 * reports. No PE may return from the call. */
#include <shmem.h>
#include <stdio.h>
#include <string.h>

#define IS(text) (strcmp(argv[1], text) == 0)

static long sync_words[SHMEM_SYNC_SIZE], work[SHMEM_REDUCE_MIN_WRKDATA_SIZE];
static long source[4096], dest[4096];

int main(int argc, char **argv) {
    /* At this level a set of all PEs synchronizes through pSync too. */
    int provided;
    if (argc != 2 || shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided)) return 2;
    const int npes = shmem_n_pes(), odd = shmem_my_pe() == npes - 1;
    void *blocks[] = {shmem_malloc(64), shmem_malloc(64)};
    shmem_team_t world = SHMEM_TEAM_WORLD, team, other;

    if (IS("size")) shmem_malloc(odd ? 7137 : 100);
    if (IS("huge_size")) shmem_malloc(((size_t)odd << 50) + 100);
    if (IS("alignment")) shmem_align(odd ? 128 : 64, 100);
    if (IS("reallocated")) shmem_realloc(blocks[odd], 100);
    if (IS("free_or_realloc")) odd ? shmem_free(blocks[0]) : (void)shmem_realloc(blocks[0], 8);
    if (IS("refused_split")) shmem_team_split_strided(world, 0, 1, npes + odd, NULL, 0, &team);
    if (IS("xrange")) shmem_team_split_2d(world, 1 + (odd << 18), NULL, 0, &team, NULL, 0, &other);
    if (IS("stride")) shmem_long_alltoalls(world, dest, source, 1 + odd, 1, 4);

    if (IS("set_count")) shmem_long_sum_to_all(dest, source, 1 + odd, 0, 0, npes, work, sync_words);
    if (IS("set_root")) shmem_broadcast64(dest, source, 0, odd, 0, 0, npes, sync_words);
    if (IS("set_stride")) shmem_alltoalls64(dest, source, 2, 1 + odd, 4, 0, 0, npes, sync_words);
    if (IS("set_dest")) shmem_collect64(dest + odd, source, 1, 0, 0, npes, sync_words);
    if (IS("set_operation"))
        (odd ? shmem_long_max_to_all : shmem_long_sum_to_all)(dest, source, 1, 0, 0, npes, work,
                                                              sync_words);
    /* Of three PEs, the last leaves out the first. */
    if (IS("set_members")) shmem_barrier(odd, 0, npes - odd, sync_words);
    puts("returned");
    fflush(stdout);
    shmem_finalize();
    return 0;
}
