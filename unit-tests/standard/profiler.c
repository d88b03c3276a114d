/* A profiling tool: it replaces some routines, counts their calls, and prints the counts. */
#include <pshmem.h>
#include <stdio.h>

static int puts_seen, barriers_seen, quiets_seen, level_seen;

void shmem_long_put(long *dest, const long *source, size_t nelems, int pe) {
    puts_seen++;
    pshmem_long_put(dest, source, nelems, pe);
}

void shmem_barrier_all(void) {
    barriers_seen++;
    pshmem_barrier_all();
}

void shmem_quiet(void) {
    quiets_seen++;
    pshmem_quiet();
}

void shmem_pcontrol(int level, ...) {
    level_seen = level;
    pshmem_pcontrol(level);
}

void shmem_finalize(void) {
    int pe = pshmem_my_pe();
    pshmem_finalize();
    printf("PE %d: puts=%d barriers=%d quiets=%d level=%d\n", pe, puts_seen, barriers_seen,
           quiets_seen, level_seen);
}
