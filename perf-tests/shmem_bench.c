/* Latency and bandwidth of operations issued by the host. harness.h gives the usage. */
#define _POSIX_C_SOURCE 200809L

#define OP(name) shmem_long_##name
#define QUIET shmem_quiet
#include "point_to_point.h"

static void launch(const struct benchmark *b, long n)
{
    run_timed(b, n);
}

static void run_barrier(long n, long words)
{
    (void)words;
    for (long i = 0; i < n; i++)
        shmem_barrier_all();
}

static const struct benchmark benchmarks[] = {
    POINT_TO_POINT_BENCHMARKS,
    {"barrier_all", run_barrier, NULL, 0, 1, MICROSECONDS},
};

int main(int argc, char **argv)
{
    shmem_init();
    run_benchmarks(benchmarks, COUNT(benchmarks), argc, argv);
    shmem_finalize();
    return 0;
}
