// The host's API. A vendor's header has included it by its path, since a build for that vendor has
// no shmem.h in its include path, or has another library's.
#pragma once

#ifndef SHMEM_MAX_NAME_LEN
#include <shmem.h>
#endif
