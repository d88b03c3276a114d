# Programs written for other libraries, through the headers in include/symheap/compat/.
add_subdirectory(ishmem)
add_subdirectory(nvshmem)
