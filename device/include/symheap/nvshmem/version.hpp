// The release of NVSHMEM whose API this is. Builds search a copy of this file for these lines.
#pragma once

#define NVSHMEM_VENDOR_MAJOR_VERSION 3
#define NVSHMEM_VENDOR_MINOR_VERSION 9
#define NVSHMEM_VENDOR_PATCH_VERSION 1
