/*
 * my_pe, num_pes and globalexit, for C. <shmem.h> includes this.
 *
 * Many programs have variables of these names, so the functions cannot be declared. A call declares
 * them implicitly, with the right types, and finds them in libsymheap_nonshared.a. Each macro expands
 * to itself, and only keeps the compiler from objecting to that: GCC does not warn of a name that is
 * spelled in a system header. From GCC 14 on, that also takes <mpp/shmem.h>.
 */
#pragma GCC system_header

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
