// NVSHMEM's host routines.
#pragma once

#include "nvshmem.h"
