# find_package(ISHMEM) gives ISHMEM::ISHMEM, over symheap. The C++ compiler must be a SYCL one.

include(CMakeFindDependencyMacro)
# The way here may have led through a link.
get_filename_component(_ishmem_tree "${CMAKE_CURRENT_LIST_FILE}" REALPATH)
get_filename_component(_ishmem_tree "${_ishmem_tree}/../../../.." ABSOLUTE)
find_dependency(symheap CONFIG PATHS "${_ishmem_tree}/../lib/cmake/symheap" NO_DEFAULT_PATH)

# For the projects that use Intel SHMEM's variables rather than its target.
set(ISHMEM_INCLUDE "${_ishmem_tree}/include" "${_ishmem_tree}/../include")
set(ISHMEM_LIBRARY_DIR "${_ishmem_tree}/lib")
set(ISHMEM_LIBRARY "${ISHMEM_LIBRARY_DIR}/libishmem.so")
set(ISHMEM_FLAGS -fsycl)
set(ISHMEM_LINK_FLAGS -fsycl)
unset(_ishmem_tree)

if(NOT TARGET ISHMEM::ISHMEM)
  add_library(ISHMEM::ISHMEM INTERFACE IMPORTED)
  target_include_directories(ISHMEM::ISHMEM INTERFACE ${ISHMEM_INCLUDE})
  target_compile_features(ISHMEM::ISHMEM INTERFACE cxx_std_17)
  target_compile_options(ISHMEM::ISHMEM INTERFACE $<$<COMPILE_LANGUAGE:CXX>:${ISHMEM_FLAGS}>)
  target_link_options(ISHMEM::ISHMEM INTERFACE ${ISHMEM_LINK_FLAGS})
  target_link_libraries(ISHMEM::ISHMEM INTERFACE symheap::symheap)
endif()
