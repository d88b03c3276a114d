/*
 * libsymheap_nonshared.a: the old routines whose names have no prefix. If the shared library exported
 * them, a plugin's own variable `my_pe` would be bound to the function. Each is an object of its own,
 * which the linker takes only if nothing else defines the name.
 */
#include <pshmem.h>

#pragma GCC visibility push(hidden)

#if defined(ONLY_my_pe)
int my_pe(void) { return pshmem_my_pe(); }
#elif defined(ONLY_num_pes)
int num_pes(void) { return pshmem_n_pes(); }
#elif defined(ONLY_globalexit)
void globalexit(int status) { pshmem_global_exit(status); }
#endif
