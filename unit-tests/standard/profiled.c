/* The program under profiler.c, which must see these calls and none of the library's own. */
#include "support.h"

int main(void) {
    start();
    long *cells = symmetric(2 * sizeof *cells), value = me;
    shmem_pcontrol(2, "more", 1.0);
    shmemx_stats_t before = stats();
    shmem_long_put(&cells[0], &value, 1, right);
    shmem_put(&cells[1], &value, 1, right);
    shmem_barrier_all();
    CHECK_ROUTE(before, right, 2);
    CHECK(cells[0] == left && cells[1] == left);
    shmem_free(cells);
    return finish();
}
