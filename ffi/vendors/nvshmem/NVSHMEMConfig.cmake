# find_package(NVSHMEM) gives NVSHMEM's targets and variables, over symheap.

include(CMakeFindDependencyMacro)
# The way here may have led through a link.
get_filename_component(_nvshmem_tree "${CMAKE_CURRENT_LIST_FILE}" REALPATH)
get_filename_component(_nvshmem_tree "${_nvshmem_tree}/../../../.." ABSOLUTE)
find_dependency(symheap CONFIG PATHS "${_nvshmem_tree}/../lib/cmake/symheap" NO_DEFAULT_PATH)
find_dependency(CUDAToolkit)

set(NVSHMEM_INCLUDE_DIR "${_nvshmem_tree}/include")
set(NVSHMEM_LIB_DIR "${_nvshmem_tree}/lib")
set(NVSHMEM_BIN_DIR "${_nvshmem_tree}/bin")
unset(_nvshmem_tree)

# symheap's code for kernels is all in headers, so the targets are all the same.
foreach(_nvshmem_target nvshmem::nvshmem nvshmem::nvshmem_host nvshmem::nvshmem_device)
  if(NOT TARGET ${_nvshmem_target})
    add_library(${_nvshmem_target} INTERFACE IMPORTED)
    target_include_directories(${_nvshmem_target}
                               INTERFACE "${NVSHMEM_INCLUDE_DIR}" ${CUDAToolkit_INCLUDE_DIRS})
    target_link_libraries(${_nvshmem_target} INTERFACE symheap::symheap)
    if(CMAKE_CXX_COMPILER_LOADED)
      target_compile_features(${_nvshmem_target} INTERFACE cxx_std_17)
    endif()
    if(CMAKE_CUDA_COMPILER_LOADED)
      target_compile_features(${_nvshmem_target} INTERFACE cuda_std_17)
    endif()
  endif()
endforeach()
