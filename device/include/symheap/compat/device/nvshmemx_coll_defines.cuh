// Part of NVSHMEM's device routines, which some programs include by name.
#pragma once

#include "../nvshmem.h"
