# Heaps in GPU memory, on test drivers that are backed by host memory. None of this needs a GPU.
include(cuda.cmake)
add_subdirectory(level-zero)
