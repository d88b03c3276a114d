# The folder that `make gpu-check` builds, and a rehearsal of it: the same scripts and steps, with
# kernels on host threads and the test libcuda as the driver. Both take the tests' own programs.
if(NOT SYMHEAP_CUDA OR NOT SYMHEAP_LIBFABRIC2)
  symheap_add_skipped_test(gpu-check "SYMHEAP_CUDA or SYMHEAP_LIBFABRIC2 is not set")
  return()
endif()

symheap_add_program(gpu-check-probe PLATFORM c SOURCES probe.c LINK -ldl)

# Each file's path in the folder, and its program. @ is the platform.
set(files
  bin/probe=gpu-check-probe
  bin/device=device-@
  bin/host_calls=cuda-host-calls
  bin/nvshmem_api=nvshmem-api-@
  bin/stencil=stencil-@
  bin/experts=experts-@
  bin/gpu_bench=gpu_bench-@)

function(add_folder platform folder description)
  string(REPLACE @ ${platform} files "${files};${ARGN}")
  foreach(file IN LISTS files)
    if(file MATCHES "(.*)=(.*)")
      get_target_property(path ${CMAKE_MATCH_2} SYMHEAP_FILE)
      list(APPEND programs ${CMAKE_MATCH_2})
      list(APPEND arguments "${CMAKE_MATCH_1}=${path}")
    endif()
  endforeach()
  add_custom_target(gpu-check-${platform} ALL VERBATIM
    COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/pack.sh" "${folder}" "${SYMHEAP_PREFIX}"
            "${SYMHEAP_LIBFABRIC2}" "${description}" ${arguments})
  add_dependencies(gpu-check-${platform} ${programs})
endfunction()

set(rehearsal "${CMAKE_CURRENT_BINARY_DIR}/rehearsal")
# build.sh sets these two: where the folder goes, and what else its kernels are built for.
if(NOT SYMHEAP_GPU_CHECK)
  set(SYMHEAP_GPU_CHECK "${CMAKE_CURRENT_BINARY_DIR}/cuda")
endif()
execute_process(COMMAND "${SYMHEAP_CUDA}/bin/nvcc" --version OUTPUT_VARIABLE nvcc)
string(REGEX MATCH "[0-9]+\\.[0-9]+," toolkit "${nvcc}")
add_folder(cuda "${SYMHEAP_GPU_CHECK}" "CUDA ${toolkit} for sm_90${SYMHEAP_GPU_CHECK_ALSO}"
           bin/nvshmem_bench=nvshmem_bench-cuda)
add_folder(cxx "${rehearsal}" "host threads, with a stand-in for the driver. No GPU takes part"
           lib/libcuda.so.1=cuda)

# add_check(<name> <folder> <options of symheap_add_test>...), where ARGS are those of run.sh.
add_custom_target(gpu-check-test)
set_target_properties(gpu-check-test PROPERTIES SYMHEAP_FILE "${CMAKE_CURRENT_SOURCE_DIR}/test.sh")
function(add_check name folder)
  symheap_add_test(gpu-check-${name} PROGRAM gpu-check-test PES 1 LAUNCHER none ARGS "${folder}"
                   ${ARGN})
endfunction()

file(STRINGS steps.txt steps REGEX "^[a-z]")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS steps.txt)
list(FILTER steps EXCLUDE REGEX "^nvshmem ")
list(LENGTH steps count)
add_check(rehearsal "${rehearsal}" TIMEOUT 320
          MATCH "^gpu-check: ${count} passed, 1 skipped, 0 not passed" "^NVSHMEM was not found"
                "^round_trip .* ring.fabric$" "^grid_put_32KiB .* ring.fabric$"
          REJECT "_to_copy .* ring")

add_check(no-gpu "${SYMHEAP_GPU_CHECK}" ENV CUDA_VISIBLE_DEVICES=-1 STATUS 3
          MATCH "^gpu-check: no NVIDIA GPU was found" REJECT "^==")
add_check(driver-without-gpu "${rehearsal}" ENV TEST_CUDA=no-gpu STATUS 3
          MATCH "^cuInit failed with CUDA_ERROR_NO_DEVICE" "^gpu-check: no NVIDIA GPU was found")

set(troubles -f "${CMAKE_CURRENT_SOURCE_DIR}/troubles.txt")
add_check(troubles "${rehearsal}" ${troubles} STATUS 1
          MATCH "^hangs .* TIMED OUT after 1 s$" "^stubborn .* TIMED OUT after 1 s$"
                "^fails .* FAILED with status 1$" "^symheap: PE .: .*out of range"
                "^follows .* passed$")
add_check(out-of-time "${rehearsal}" ${troubles} -t 1 STATUS 1
          MATCH "^follows .* NOT RUN: the 1 s are spent$" "^gpu-check: 0 passed, 0 skipped, 4 not")
add_check(no-such-step "${rehearsal}" nothing STATUS 2 MATCH "^gpu-check: no step of .* matches")
