/* A histogram whose bins are spread over the PEs. Each PE counts its own samples with atomics,
 * wherever their bins live; a collective then gives every PE the whole result.
 *
 *     oshcc histogram.c -o histogram && oshrun -np 4 ./histogram
 */
#include <shmem.h>
#include <stdio.h>

enum { BINS_PER_PE = 4, SAMPLES_PER_PE = 10000 };

static long bins[BINS_PER_PE]; /* Static data is symmetric: every PE has these. */

/* Stands in for real data: the bin of sample number i. */
static int bin_of(long i, int nbins) { return (int)(i * i % 10007 * nbins / 10007); }

int main(void) {
    shmem_init();
    int me = shmem_my_pe();
    int npes = shmem_n_pes();
    int nbins = npes * BINS_PER_PE;
    long samples = (long)npes * SAMPLES_PER_PE;
    long *histogram = shmem_malloc(nbins * sizeof *histogram);
    if (!histogram) shmem_global_exit(1);

    for (long i = me; i < samples; i += npes) {
        int bin = bin_of(i, nbins);
        shmem_atomic_inc(&bins[bin % BINS_PER_PE], bin / BINS_PER_PE);
    }
    shmem_barrier_all(); /* Every increment has now arrived. */
    shmem_fcollect(SHMEM_TEAM_WORLD, histogram, bins, BINS_PER_PE);

    int wrong = 0;
    if (me == 0) {
        for (int bin = 0; bin < nbins; bin++) printf("bin %2d: %ld\n", bin, histogram[bin]);
        /* Taking every sample out again, serially, must leave nothing. */
        for (long i = 0; i < samples; i++) histogram[bin_of(i, nbins)]--;
        for (int bin = 0; bin < nbins; bin++) wrong += histogram[bin] != 0;
        printf("%ld samples in %d bins: %s\n", samples, nbins, wrong ? "WRONG" : "correct");
    }

    shmem_free(histogram);
    shmem_finalize();
    return wrong != 0;
}
