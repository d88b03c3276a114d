# The rehearsal in gpu-check/ runs it.
foreach(platform cxx cuda)
  symheap_add_program(gpu_bench-${platform} PLATFORM ${platform} SOURCES gpu_bench.cpp)
endforeach()
