// NVSHMEM's extensions. As there, nvshmem.h declares them too.
#pragma once

#include "nvshmem.h"
