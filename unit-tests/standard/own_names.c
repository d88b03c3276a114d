/*
 * A program that has taken other libraries' names for itself, in each way that it might. It is
 * compiled with strict warnings, as C and as C++, and exits with 0 if each name means its own.
 */
#define shmem_udcflush() 5
#define shmemx_signal_add(sig_addr) 6

#include <mpp/shmem.h>
#include <shmemx.h>

#if defined(AS_VARIABLES)
int my_pe;
static long num_pes = 2;
static int unprefixed(void) {
    int globalexit = 3;
    my_pe = 1;
    return my_pe == 1 && num_pes == 2 && globalexit == 3;
}
#elif defined(AS_FUNCTIONS)
static double my_pe(void) { return 1.5; }
long num_pes(long times) { return 2 * times; }
static int globalexit(int status) { return status; }
static int unprefixed(void) { return my_pe() > 1 && num_pes(3) == 6 && globalexit(3) == 3; }
#endif

int calls;
static double shmemx_wtime(void) { return -1; }
static inline void shmem_set_cache_inv(void) { ++calls; }
void shmem_int_atomic_and(int *dest, int value, int pe) { calls += *dest + value + pe; }
void shmemx_ct_wait(shmemx_ct_t ct, long wait_for) { calls += !ct && wait_for; }

int main(void) {
    static int32_t word = 7;
    shmem_init();
    /* The library's routines do not come to the program's. */
    shmem_int32_atomic_and(&word, 6, 0);
#if defined(__cplusplus) || __STDC_VERSION__ >= 201112L
    shmem_atomic_and(&word, 3, 0);
#else
    shmem_int32_atomic_and(&word, 3, 0);
#endif
    shmem_quiet();
    shmem_set_cache_inv();
    shmem_int_atomic_and(&word, 8, 0);
    shmemx_ct_wait(NULL, 1);
    shmem_finalize();
    return !(unprefixed() && word == 2 && calls == 12 && shmemx_wtime() < 0 &&
             shmem_udcflush() + shmemx_signal_add(&word) == 11);
}
