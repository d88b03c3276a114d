# The folder that `make gpu-check` builds, and a rehearsal of it: the same scripts and steps, with
# kernels on host threads and the test libcuda as the driver. Both take the tests' own programs.
if(NOT SYMHEAP_CUDA OR NOT SYMHEAP_LIBFABRIC2)
  symheap_add_skipped_test(gpu-check "SYMHEAP_CUDA or SYMHEAP_LIBFABRIC2 is not set")
  return()
endif()

symheap_add_program(gpu-check-probe PLATFORM c SOURCES probe.c
                    FLAGS -isystem "${SYMHEAP_CUDA}/include" LINK -ldl)
symheap_add_program(gpu-check-troubled PLATFORM c SOURCES tests/troubled.c ../unit-tests/harness.c FLAGS -g1)
symheap_add_program(gpu-check-gdrapi PLATFORM c SHARED SOURCES host_gdrapi.c
                    FLAGS -Wno-unused-parameter LINK -Wl,--as-needed)
foreach(platform cxx cuda)
  symheap_add_program(hazards-${platform} PLATFORM ${platform} SOURCES hazards/hazards.cpp LINK -ldl)
  symheap_add_program(static_data-${platform} PLATFORM ${platform} SOURCES hazards/static_data.cpp)
endforeach()

# Each file's path in the folder, and its program. @ is the platform.
set(files
  bin/probe=gpu-check-probe
  bin/device=device-@
  bin/streams=stream-@
  bin/hazards=hazards-@
  bin/static_data=static_data-@
  bin/host_calls=cuda-host-calls
  bin/nvshmem_api=nvshmem-api-@
  bin/stencil=stencil-@
  bin/experts=experts-@
  bin/gpu_bench=gpu_bench-@)

# A program's flags and sources, as rebuild.sh passes them to nvcc.
function(recipe_of program result)
  get_property(words TARGET ${program} PROPERTY SYMHEAP_FLAGS)
  get_property(sources TARGET ${program} PROPERTY SYMHEAP_SOURCES)
  get_property(folder TARGET ${program} PROPERTY SOURCE_DIR)
  cmake_path(RELATIVE_PATH folder BASE_DIRECTORY "${PROJECT_SOURCE_DIR}")
  list(TRANSFORM sources PREPEND "source/${folder}/")
  string(JOIN " " recipe ${words} ${sources})
  set(${result} "${recipe}" PARENT_SCOPE)
endfunction()

function(add_folder platform folder description)
  string(REPLACE @ ${platform} files "${files};${ARGN}")
  foreach(file IN LISTS files)
    if(file MATCHES "(.*)=(.*)")
      get_target_property(path ${CMAKE_MATCH_2} SYMHEAP_FILE)
      list(APPEND programs ${CMAKE_MATCH_2})
      list(APPEND arguments "${CMAKE_MATCH_1}=${path}")
      if(file MATCHES "^bin/(.*)=(.*-cuda)$")
        recipe_of(${CMAKE_MATCH_2} recipe)
        string(APPEND recipes "${CMAKE_MATCH_1} ${recipe}\n")
      endif()
    endif()
  endforeach()
  set(recipes_file "${CMAKE_CURRENT_BINARY_DIR}/programs-${platform}.txt")
  file(WRITE "${recipes_file}" "${recipes}")
  add_custom_target(gpu-check-${platform} ALL VERBATIM
    COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/pack.sh" "${folder}" "${SYMHEAP_PREFIX}"
            "$<IF:$<BOOL:${SYMHEAP_PYTHON}>,${SYMHEAP_PYTHON},none>"
            "${SYMHEAP_LIBFABRIC2}" "${description}" "${recipes_file}" ${arguments})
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
           bin/nvshmem_bench=nvshmem_bench-cuda nvshmem/libgdrapi.so.2=gpu-check-gdrapi)
add_folder(cxx "${rehearsal}" "host threads, with a stand-in for the driver. No GPU takes part"
           lib/libcuda.so.1=cuda bin/troubled=gpu-check-troubled)

# add_check(<name> <folder> <options of symheap_add_test>...), where ARGS are those of run.sh.
add_custom_target(gpu-check-test)
set_target_properties(gpu-check-test PROPERTIES SYMHEAP_FILE "${CMAKE_CURRENT_SOURCE_DIR}/tests/run.sh")
function(add_check name folder)
  symheap_add_test(gpu-check-${name} PROGRAM gpu-check-test PES 1 LAUNCHER none ARGS "${folder}"
                   ${ARGN})
endfunction()

file(STRINGS steps.txt steps REGEX "^[a-z]")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS steps.txt)
list(LENGTH steps all)
list(FILTER steps EXCLUDE REGEX "nvshmem.sh |\\.mps |python3 ")
list(LENGTH steps count)
math(EXPR skipped "${all} - ${count}")
# The steps' limits are for a GPU's machine, and a loaded test machine gets longer ones.
add_check(rehearsal "${rehearsal}" -x 10 TIMEOUT 400
          MATCH "^gpu-check: ${count} passed, ${skipped} skipped, 0 not passed" "^GDRCopy: "
                "^route of round_trip: ring.fabric$" "^route of round_trip_after_50ms: ring$"
                "^route of grid_put_32KiB: ring.fabric$" "^route of barrier: ring.fabric$"
                "^route of signal_round_trip_to_host: ring.fabric$"
                "^signal_round_trip_to_host +[0-9.]+ us")
symheap_run_early(gpu-check-rehearsal.np1.one)

# That run has no Python on its PATH. This one has, with NumPy.
if(SYMHEAP_PYTHON AND SYMHEAP_NUMPY2)
  add_check(python "${rehearsal}" -x 10 python-streams* triton-*.np1 TIMEOUT 300
            ENV "TEST_PYTHON=${Python3_EXECUTABLE}" "PYTHONPATH=${SYMHEAP_NUMPY2}"
            MATCH "^gpu-check: 1 passed, 1 skipped, 0 not passed"
                  "python3 has no torch$|^this PyTorch cannot use the GPU")
endif()

add_check(no-gpu "${SYMHEAP_GPU_CHECK}" ENV CUDA_VISIBLE_DEVICES=-1 STATUS 3
          MATCH "^gpu-check: no NVIDIA GPU was found" REJECT "^==")
add_check(driver-without-gpu "${rehearsal}" ENV TEST_CUDA=no-gpu STATUS 3
          MATCH "^cuInit failed with CUDA_ERROR_NO_DEVICE" "^gpu-check: no NVIDIA GPU was found")

set(troubles -f "${CMAKE_CURRENT_SOURCE_DIR}/tests/troubles.txt")
add_check(stubborn "${rehearsal}" ${troubles} stubborn fails follows STATUS 1
          MATCH "^    stubborn: HUNG$" "^    fails: FAILED with status 1$"
                "^symheap: PE .: .*out of range" "^follows .* passed$")
add_check(cases "${rehearsal}" ${troubles} cases STATUS 1
          MATCH "^    cases: FAILED with status 99 in case fails$" "^    cases: HUNG in case hangs$"
                "^case passes$" "^case comes_last$" "^passed$"
                "^symheap:   PE 0: shmem_long_wait_until at .*troubled.c:[0-9]+ waits for never"
                " waiting .* shmem_long_wait_until at .*troubled.c" "^#[0-9]+ .* stay_outside")
# The first has the whole time but for the other's share, and then what that leaves.
add_check(out-of-time "${rehearsal}" ${troubles} -t 6 endless follows STATUS 1
          MATCH "^endless .* NOT FINISHED: the 6 s are spent$" "^follows .* passed$")
add_check(no-such-step "${rehearsal}" nothing STATUS 2 MATCH "^gpu-check: no step of .* matches")

# add_script(<name> <script> <options of symheap_add_test>...)
function(add_script name script)
  add_custom_target(gpu-check-${name})
  set_target_properties(gpu-check-${name} PROPERTIES SYMHEAP_FILE "${CMAKE_CURRENT_SOURCE_DIR}/${script}")
  symheap_add_test(gpu-check-${name} PES 1 LAUNCHER none ${ARGN})
endfunction()

# Between them these use -rdc and dlopen. They take too long for CI.
if(SYMHEAP_FULL)
  set(rebuilt nvshmem_api hazards)
endif()
add_script(rebuild tests/rebuild.sh ARGS "${SYMHEAP_GPU_CHECK}" ${rebuilt} TIMEOUT 1200
           ENV "CUDA_HOME=${SYMHEAP_CUDA}" MATCH "^passed$")
add_script(compare tests/compare.sh MATCH "^passed$")

# The library loads the folder's kernels, and none of its own.
add_dependencies(gpu-check-cxx stream-libcuda cuda-backend)
get_target_property(libcuda cuda SYMHEAP_FILE)
cmake_path(GET libcuda PARENT_PATH libcuda_folder)
function(add_kernels name folder)
  symheap_add_test(gpu-check-kernels-${name} PES 1
                   ENV "LD_LIBRARY_PATH=${libcuda_folder}" "SYMHEAP_GPU_KERNELS=${folder}" ${ARGN})
endfunction()
set(one_kernel "${CMAKE_CURRENT_BINARY_DIR}/One Kernel")
configure_file(../device/kernels/inbox.ptx "${one_kernel}/inbox.ptx" COPYONLY)
add_kernels(all "${PROJECT_SOURCE_DIR}/device/kernels" PROGRAM stream-libcuda MATCH "^passed$")
add_kernels(one "${one_kernel}" PROGRAM stream-libcuda STATUS 1
            MATCH "^symheap: PE 0: .*the library has no kernel")
add_kernels(none "${CMAKE_CURRENT_SOURCE_DIR}" PROGRAM cuda-backend ARGS attach STATUS 1
            MATCH "^symheap: PE 0: symheap::attach: .*SYMHEAP_GPU_KERNELS=.* must hold .ptx files")
