# A user's project, which install.sh builds against a moved installation.
cmake_minimum_required(VERSION 3.20)
project(hello LANGUAGES C)

find_package(symheap 0.1 REQUIRED)
add_executable(hello ../../examples/hello.c)
target_link_libraries(hello PRIVATE symheap::symheap)

add_executable(static static.c)
target_link_libraries(static PRIVATE symheap::static)

# As a project that knows only Open MPI or Sandia finds its library.
find_library(SHMEM_LIBRARY NAMES oshmem sma REQUIRED)
find_path(SHMEM_HEADERS shmem.h REQUIRED)
add_executable(as-oshmem ../../examples/hello.c)
target_include_directories(as-oshmem PRIVATE "${SHMEM_HEADERS}")
target_link_libraries(as-oshmem PRIVATE "${SHMEM_LIBRARY}")

find_package(PkgConfig REQUIRED)
pkg_check_modules(SANDIA REQUIRED IMPORTED_TARGET sandia-openshmem)
add_executable(as-sandia ../../examples/hello.c)
target_link_libraries(as-sandia PRIVATE PkgConfig::SANDIA)
