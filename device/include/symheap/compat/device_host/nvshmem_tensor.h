#error "symheap: NVSHMEM's tile routines are not offered; use the _block collectives on arrays"
