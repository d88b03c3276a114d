# A project that was written for Intel SHMEM.
cmake_minimum_required(VERSION 3.20)
project(application LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 11)

find_package(ISHMEM 1.4 REQUIRED)
add_executable(application application.cpp)
target_link_libraries(application PRIVATE ISHMEM::ISHMEM)
