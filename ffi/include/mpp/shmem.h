/* The deprecated place of <shmem.h>. */
#include "../shmem.h"

#ifndef SYMHEAP_UNPREFIXED

/* GCC 14 made implicit declarations errors, even those of symheap/unprefixed.h. */
#if !defined(__cplusplus) && !defined(__clang__) && __GNUC__ >= 14
#pragma GCC diagnostic warning "-Wimplicit-function-declaration"
#endif

/*
 * my_pe, num_pes and globalexit, for C++. The first two are classes, because a variable or a
 * function of the program's may hide a class. One in an unnamed namespace would be ambiguous, which
 * is why <shmem.h> does not have them.
 */
#if defined(__cplusplus) && __cplusplus >= 201103L && !defined(SYMHEAP_MPP_SHMEM_H)
#define SYMHEAP_MPP_SHMEM_H
extern "C++" {

#ifndef my_pe
struct my_pe {
    int value = shmem_my_pe();
    operator int() const { return value; }
};
#endif

#ifndef num_pes
struct num_pes {
    int value = shmem_n_pes();
    operator int() const { return value; }
};
#endif

#ifndef globalexit
template <class = void>
__attribute__((__noreturn__)) inline void globalexit(int status) {
    shmem_global_exit(status);
}
#endif
}
#endif

#endif
