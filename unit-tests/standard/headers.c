/* Compiled with strict warnings in each dialect of C and C++. */

/* Programs define macros with everyday names before they include a header. */
#define N 100
#define T double
#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))

#if defined(__cplusplus) && __cplusplus < 201703L
extern "C" {
#include <shmem.h>
}
#endif

#include <mpp/pshmem.h>
#include <mpp/shmem.h>
#include <mpp/shmemx.h>
#include <pshmem.h>
#include <shmem.h>
#include <shmemx.h>

/* As shmem4py does, after <Python.h>. Other programs do not get its macros. */
#if defined(Py_PYTHON_H) != defined(PySHMEM_HAVE_shmem_team_t)
typedef void *shmem_team_t;
#endif

/* Handles are constants that can initialise static data. */
static shmem_team_t world = SHMEM_TEAM_WORLD;
static shmem_ctx_t context = SHMEM_CTX_DEFAULT;
static shmemx_space_t space = SHMEMX_SPACE_INVALID;

#ifdef __cplusplus
#undef min
#undef max
#include <complex>

/* The overloads for std::complex are templates, which warn only where they are used. */
void sum(std::complex<float> *small, std::complex<double> *large) {
    shmem_sum_reduce(world, small, small, 1);
    shmem_complexd_sum_reduce(world, large, large, 1);
}
#endif

int main(void) {
    static int cell;
    shmem_init();
#if defined(__cplusplus) || __STDC_VERSION__ >= 201112L
    shmem_p(context, &cell, 1, 0);
    shmem_atomic_inc(&cell, 0);
    shmem_sync(world);
    shmemx_ibput(&cell, &cell, 1, 1, 1, 0, 0);
#else
    shmem_ctx_int_p(context, &cell, 2, 0);
    shmem_team_sync(world);
#endif
    shmem_udcflush();
    shmem_int_atomic_or(&cell, my_pe(), num_pes() - 1);
    if (shmemx_wtime() < 0) globalexit(1);
    int found = pshmem_int_g(&cell, 0);
    shmem_finalize();
    return found != 2 || world == SHMEM_TEAM_INVALID || world == SHMEM_TEAM_SHARED ||
           context == SHMEM_CTX_INVALID || space != SHMEMX_SPACE_INVALID;
}
