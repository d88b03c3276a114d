# A project that was written for NVSHMEM.
cmake_minimum_required(VERSION 3.20)
project(hello LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 11)

find_package(NVSHMEM 3.0 REQUIRED)
add_executable(hello hello.cpp)
target_link_libraries(hello nvshmem::nvshmem_host nvshmem::nvshmem_device)
