/* my_pe, num_pes and globalexit. <shmem.h> includes this. */
#pragma GCC system_header

#ifdef SYMHEAP_UNPREFIXED
#if SYMHEAP_UNPREFIXED
static __inline__ int my_pe(void) { return shmem_my_pe(); }
static __inline__ int num_pes(void) { return shmem_n_pes(); }
__attribute__((__noreturn__)) static __inline__ void globalexit(int status) {
    shmem_global_exit(status);
}
#endif

#elif !defined(__cplusplus)
/*
 * Many programs have variables of these names, so the functions cannot be declared unasked. A call
 * declares them implicitly, with the right types, and finds them in libsymheap_nonshared.a. Each
 * macro expands to itself, and only keeps the compiler from objecting: GCC does not warn of a name
 * that is spelled in a system header. From GCC 14 on, that also takes <mpp/shmem.h>.
 */
#ifdef __clang__
#define SYMHEAP_IMPLICIT_(call)                                                  \
    _Pragma("clang diagnostic push")                                             \
    _Pragma("clang diagnostic ignored \"-Wimplicit-function-declaration\"") call \
    _Pragma("clang diagnostic pop")
#else
#define SYMHEAP_IMPLICIT_(call) call
#endif

#ifndef my_pe
#define my_pe(...) SYMHEAP_IMPLICIT_(my_pe)(__VA_ARGS__)
#endif
#ifndef num_pes
#define num_pes(...) SYMHEAP_IMPLICIT_(num_pes)(__VA_ARGS__)
#endif
#ifndef globalexit
#define globalexit(...) SYMHEAP_IMPLICIT_(globalexit)(__VA_ARGS__)
#endif
#endif
