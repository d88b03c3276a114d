# A user's project, which check.sh builds against the installed wheel.
cmake_minimum_required(VERSION 3.20)
project(extension LANGUAGES C)

find_package(symheap 0.1 REQUIRED)
add_library(by-cmake MODULE extension.c)
target_link_libraries(by-cmake PRIVATE symheap::symheap)

find_library(SHMEM_LIBRARY oshmem REQUIRED)
find_path(SHMEM_HEADERS shmem.h REQUIRED)
add_library(as-oshmem MODULE extension.c)
target_include_directories(as-oshmem PRIVATE "${SHMEM_HEADERS}")
target_link_libraries(as-oshmem PRIVATE "${SHMEM_LIBRARY}")
