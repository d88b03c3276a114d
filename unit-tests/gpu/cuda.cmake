# The CUDA back end, on the test libcuda. That needs the toolkit's cuda.h.
if(NOT SYMHEAP_CUDA)
  symheap_add_skipped_test(cuda-backend "SYMHEAP_CUDA is not set")
  return()
endif()

set(cuda_headers -isystem "${SYMHEAP_CUDA}/include")
file(GLOB libcuda_sources CONFIGURE_DEPENDS libcuda/*.cpp)
symheap_add_program(cuda PLATFORM cxx SHARED SOURCES ${libcuda_sources}
                    FLAGS -O1 -g1 -fvisibility=hidden ${cuda_headers}
                    LINK -Wl,-soname,libcuda.so.1,-z,nodelete)
# It goes by both names, so that a real driver's libcuda.so is never loaded beside it.
set(libcuda_folder "${CMAKE_CURRENT_BINARY_DIR}/bin")
file(CREATE_LINK libcuda.so "${libcuda_folder}/libcuda.so.1" SYMBOLIC)
file(CREATE_LINK libcuda.so "${libcuda_folder}/libgdrapi.so.2" SYMBOLIC)
set(on_test_cuda "LD_LIBRARY_PATH=${libcuda_folder}")

symheap_add_program(cuda-host-calls PLATFORM c SOURCES ${host_calls} gpu_cuda.c ../harness.c
                    FLAGS -O1 -g1 LINK -ldl)
symheap_add_program(cuda-backend PLATFORM cxx SOURCES cuda_backend.cpp ../harness.c LIBRARIES cuda
                    FLAGS -O1 -g1 ${cuda_headers})

# add_cuda_test(<name> <the switches of libcuda/test_cuda.h> <options of symheap_add_test>...)
function(add_cuda_test name switches)
  symheap_add_test(${name} ENV ${on_test_cuda} TEST_CUDA=${switches} ${ARGN})
endfunction()

set(passes MATCH "^passed$" REJECT "^symheap:")
add_cuda_test(cuda-host-calls "" PES 1 3 ${passes})
add_cuda_test(cuda-host-calls-mapped gdrcopy,no-peer-atomics PROGRAM cuda-host-calls PES 3 ROUTES two
              ${passes})
add_cuda_test(cuda-host-calls-large "" PROGRAM cuda-host-calls ARGS large PES 2
              ENV SHMEM_SYMMETRIC_SIZE=192M
              MATCH "^passed$" "^symheap: PE 0: shmem_malloc_with_hints: .* 1125899906842624 bytes"
                    "^symheap: PE 0: shmemx_space_create: .* is over this GPU's limit of 271581184"
              REJECT "^symheap:(?!.*(cannot allocate|GPU's limit))")
add_cuda_test(cuda-reductions "" PROGRAM cuda-host-calls ARGS on-the-gpu PES 3 ${passes}
              ENV SYMHEAP_GPU_REDUCE_WAIT=1h)
add_cuda_test(cuda-reductions-late "" PROGRAM cuda-host-calls ARGS on-either PES 3 ROUTES two
              ${passes} ENV SYMHEAP_GPU_REDUCE_WAIT=0.2ms)
if(SYMHEAP_LIBFABRIC2)
  add_cuda_test(cuda-host-calls-libfabric2 one-gpu PROGRAM cuda-host-calls PES 2 ROUTES each
                ENV "${on_test_cuda}:${SYMHEAP_LIBFABRIC2}/lib" ${passes})
endif()

add_cuda_test(cuda-backend "" PES 4 ROUTES one two ${passes})
set(on_two_pes PROGRAM cuda-backend PES 2 ROUTES one)
add_cuda_test(cuda-backend-no-keys no-keys ${on_two_pes} ${passes})
add_cuda_test(cuda-no-peer-atomics no-peer-atomics PROGRAM cuda-backend ARGS forwarded PES 2 4
              ROUTES one ${passes})
add_cuda_test(cuda-other-gpu "" PROGRAM cuda-backend ARGS other-gpu PES 1 ${passes})
add_cuda_test(cuda-other-gpu-apart no-peer-access PROGRAM cuda-backend ARGS other-gpu PES 1 STATUS 1
              MATCH "^symheap: PE 0: .* is on GPU 1, which this PE's GPU cannot reach .* copy the data")
add_cuda_test(cuda-small-bar gdrcopy,small-bar PROGRAM cuda-backend ARGS small-bar PES 1 ${passes})
add_cuda_test(cuda-chosen-gpu no-peer-atomics ${on_two_pes} ARGS chosen ${passes})
add_cuda_test(cuda-scarce scarce ${on_two_pes} ARGS scarce ENV TEST_CUDA_PE=1 MATCH "^passed$"
              "^symheap: PE 0: shmem_malloc_with_hints: .*PE 1.*cuMemCreate .*OUT_OF_MEMORY"
              "^symheap: PE 0: shmemx_space_create: .*PE 1.*cuMemCreate .*OUT_OF_MEMORY")

include(hazards.cmake)
include(idle.cmake)

# The device suite, with its data in the GPU heap.
set(suite PROGRAM device-cxx ARGS test-cuda)
add_cuda_test(cuda-suite "" ${suite} gpu-heap PES 3 ROUTES two)
add_cuda_test(cuda-suite-mapped gdrcopy,no-peer-atomics ${suite} gpu-heap PES 3 ROUTES two)
add_cuda_test(cuda-suite-full-chip full-chip,one-context ${suite} gpu-heap PES 2 ROUTES each)
# On the host heap, which the GPU reaches through pinned pages, and without atomics.
add_cuda_test(cuda-suite-host-heap "" ${suite} PES 2 ROUTES one)
add_cuda_test(cuda-suite-bad-pe "" ${suite} gpu-heap pe PES 2 ROUTES one STATUS 1
              MATCH "^symheap: PE 1: symheap::p: PE 2 is out of range")
add_cuda_test(cuda-suite-bad-range "" ${suite} gpu-heap range PES 2 ROUTES one
              STATUS 1 MATCH "^symheap: PE 1: symheap::put: 8796093022208 bytes .* GPU heap")
add_cuda_test(cuda-suite-bad-space "" ${suite} gpu-heap dead_space PES 2 ROUTES one STATUS 1
              MATCH "^symheap: PE 1: symheap::p: .* is in a space that has been destroyed")
add_dependencies(cuda-backend device-cxx)

# An allocation gets NULL on every PE, and an attach ends the job.
function(add_cuda_refusal switch message)
  add_cuda_test(cuda-${switch} ${switch} ${on_two_pes} ARGS refused ${ARGN}
                MATCH "^passed$" "^symheap: PE 0: shmem_malloc_with_hints: .*${message}")
  add_cuda_test(cuda-${switch}-attach ${switch} ${on_two_pes} ARGS attach STATUS 1 ${ARGN}
                MATCH "^symheap: PE .: symheap::attach: .*${message}")
endfunction()
add_cuda_refusal(no-gpu "PE 1.*cuInit failed with CUDA_ERROR_NO_DEVICE" ENV TEST_CUDA_PE=1)
add_cuda_refusal(old-driver "supports CUDA 11.4, but CUDA 12.0")
add_cuda_test(cuda-no-peer-access no-peer-access ${on_two_pes} ARGS attach STATUS 1
              MATCH "^symheap: PE .: symheap::attach: .*cuMemSetAccess failed.*SYMHEAP_PES_PER_NODE=1")
add_cuda_test(cuda-no-peer-access-remedy no-peer-access PROGRAM cuda-backend PES 2 ROUTES each
              ARGS attach ${passes})

symheap_add_program(cuda-module PLATFORM cuda SOURCES cuda_module.cu)
add_cuda_test(cuda-module "" PES 2 ROUTES one MATCH "^passed$"
              "^symheap: PE 0: .*cannot load the program's kernels.*with CUDA 13.0.*supports CUDA 12.4")
execute_process(COMMAND "${Python3_EXECUTABLE}" -c "import ctypes; ctypes.CDLL('libcuda.so.1')"
                RESULT_VARIABLE lacks_a_driver ERROR_QUIET)
if(lacks_a_driver)
  symheap_add_test(cuda-no-driver PROGRAM cuda-module PES 2 ROUTES one MATCH "^passed$"
                   "^symheap: PE 0: shmem_malloc_with_hints: .*cannot load libcuda.*CUDA 12.0")
endif()

function(add_cuda_misuse name status message)
  add_cuda_test(cuda-bad-${name} "" PROGRAM cuda-backend ARGS ${name} PES 1 STATUS ${status}
                MATCH "${message}")
endfunction()
add_cuda_misuse(old-headers 1 "symheap::attach: .*ABI version [0-9]+, but .* version [0-9]+")
add_cuda_misuse(new-toolkit 1 "symheap::attach: .*it is too new.*CUDA 99.1.*supports CUDA 12.4")
add_cuda_misuse(second-gpu 1 "symheap::attach: another device is attached")
add_cuda_misuse(early-launch 1 "PE 0: queue: .*call symheap::attach")
add_cuda_misuse(unknown-kernel 1 "PE 0: queue: .*no kernel .* that takes 4 bytes")
add_cuda_misuse(not-symmetric 1 "shmem_long_p: .*not symmetric")
add_cuda_misuse(overrun 1 "shmem_putmem: 1048576 bytes .* run past the end")
add_cuda_misuse(proxy-waits 98 "^test libcuda: cuCtxSynchronize: the proxy may not")
add_cuda_misuse(pageable 98 "^test libcuda: cuMemcpyHtoDAsync.*pageable")
add_cuda_misuse(no-context 98 "^test libcuda: .*no context")
add_cuda_misuse(leak 98 "^test libcuda: leaked after finalize: allocations")

include(memory.cmake)

# The Rust API: the ignored tests of cli/tests/rust_api/gpu.rs. With these options Cargo reuses what
# `make cargo-test` has built, whereas naming the one executable would change a dependency's profile
# and rebuild it. The time limit allows for a build from nothing.
add_test(NAME cuda-rust-api WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  COMMAND "${Python3_EXECUTABLE}" -IS cmake/run_job.py --timeout=900 "--env=${on_test_cuda}"
          "--match=^test result: ok. [1-9]"
          -- cargo test --workspace --locked --tests -- --ignored gpu::)
set_tests_properties(cuda-rust-api PROPERTIES TIMEOUT 930)

add_test(NAME cuda-ptx-is-current
  COMMAND "${Python3_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/device/kernels/regenerate.py" --check
          "--cuda=${SYMHEAP_CUDA}" "--prefix=${SYMHEAP_PREFIX}")
set_tests_properties(cuda-ptx-is-current PROPERTIES TIMEOUT 300)
symheap_run_early(cuda-rust-api cuda-ptx-is-current)
