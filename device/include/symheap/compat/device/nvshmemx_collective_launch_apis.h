// Part of NVSHMEM's host routines, which some programs include by name.
#pragma once

#include "../nvshmem.h"
