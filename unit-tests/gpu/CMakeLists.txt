# Heaps in GPU memory, on test drivers that are backed by host memory. None of this needs a GPU.
set(host_calls main.c rma.c atomics.c collectives.c reductions.c heap.c extensions.c)
list(TRANSFORM host_calls PREPEND "${CMAKE_CURRENT_LIST_DIR}/host_calls/")

symheap_add_program(hip-idle PLATFORM cxx SOURCES hip_idle.cpp ../harness.c FLAGS -O0)
symheap_add_test(hip-idle PES 1 STATUS 1 TIMEOUT 20 MATCH "^symheap: deadlock")
symheap_add_test(hip-busy PROGRAM hip-idle ARGS slow PES 1 MATCH "^passed$" REJECT "^symheap:")

include(cuda.cmake)
add_subdirectory(level-zero)
