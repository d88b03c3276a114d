// NVSHMEM's types. Programs that use its tile routines include this by name.
#pragma once

#include "../nvshmem.h"
