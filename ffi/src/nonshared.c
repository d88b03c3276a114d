/*
 * libsymheap_nonshared.a: the old routines whose names have no prefix. If the shared library exported
 * them, a plugin's own variable `my_pe` would be bound to the function. Each is an object of its own,
 * which the linker takes if nothing before it defines the name. So only the wrappers link this, after
 * all of an executable's own inputs. The names are hidden, so that no shared library is bound to them.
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
