// symheap's own shmem.h and shmemx.h, whatever comes first in the include path. Open MPI keeps
// files of those names beside mpi.h, and the vendors' programs often have that folder in theirs.
#pragma once

#ifdef OSHMEM_SHMEM_H
#error "symheap: Open MPI's shmem.h was included; put `oshc++ --showme:compile` before MPI's flags"
#endif

#include "../../shmemx.h"

// These are Open MPI's include guards, so a later <shmem.h> that finds its file adds nothing.
#define OSHMEM_SHMEM_H
#define OSHMEM_SHMEMX_H
