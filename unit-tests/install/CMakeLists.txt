# A user's project, which install.sh builds against a moved installation.
cmake_minimum_required(VERSION 3.20)
project(hello LANGUAGES C)

find_package(symheap 0.1 REQUIRED)
add_executable(hello ../../examples/hello.c)
target_link_libraries(hello PRIVATE symheap::symheap)

add_executable(static static.c)
target_link_libraries(static PRIVATE symheap::static)
