# The rehearsal in gpu-check/ runs it.
foreach(platform cxx cuda)
  symheap_add_program(gpu_bench-${platform} PLATFORM ${platform} SOURCES gpu_bench.cpp)
endforeach()

# `make gpu-check` runs it beside a build of the same file on NVSHMEM.
symheap_add_program(nvshmem_bench-cuda PLATFORM cuda SOURCES nvshmem_bench.cu FLAGS -rdc=true)
