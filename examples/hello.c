/* Each PE puts its number into its neighbour's memory.
 *
 *     oshcc hello.c -o hello && oshrun -np 4 ./hello
 */
#include <shmem.h>
#include <stdio.h>

int main(void) {
    shmem_init();
    int me = shmem_my_pe();
    int npes = shmem_n_pes();

    int *inbox = shmem_malloc(sizeof *inbox); /* Symmetric: every PE has one. */
    shmem_int_put(inbox, &me, 1, (me + 1) % npes);
    shmem_barrier_all(); /* Every put has now arrived. */
    printf("PE %d of %d heard from PE %d\n", me, npes, *inbox);

    shmem_free(inbox);
    shmem_finalize();
    return 0;
}
