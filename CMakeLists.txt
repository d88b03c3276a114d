# The tests, examples and benchmarks, built as users build theirs: with the wrappers of an
# installed symheap. `make` builds the library itself, and `make ctest` configures this project.
cmake_minimum_required(VERSION 3.20)
project(symheap-tests LANGUAGES NONE)

set(SYMHEAP_PREFIX "${PROJECT_SOURCE_DIR}/build/prefix" CACHE PATH "The symheap to test")
set(SYMHEAP_SYCL "" CACHE PATH "The folder that holds bin/icpx; empty skips SYCL")
set(SYMHEAP_CUDA "" CACHE PATH "The folder that holds bin/nvcc; empty skips CUDA")
set(SYMHEAP_LIBFABRIC2 "" CACHE PATH "The folder that holds libfabric 2.x in lib/; empty skips it")

if(NOT EXISTS "${SYMHEAP_PREFIX}/bin/oshcc")
  message(FATAL_ERROR "symheap: ${SYMHEAP_PREFIX} holds no symheap; run make, or set SYMHEAP_PREFIX")
endif()

enable_testing()
include(cmake/programs.cmake)
include(cmake/jobs.cmake)

add_subdirectory(unit-tests)
add_subdirectory(unit-tests/device)
add_subdirectory(unit-tests/gpu)
add_subdirectory(unit-tests/standard)
add_subdirectory(unit-tests/compat)
add_subdirectory(unit-tests/stream)
add_subdirectory(unit-tests/survival)
add_subdirectory(unit-tests/hangs)
add_subdirectory(examples)
add_subdirectory(examples/stencil)
add_subdirectory(examples/experts)
add_subdirectory(perf-tests)
add_subdirectory(perf-tests/gpu)
add_subdirectory(gpu-check)
