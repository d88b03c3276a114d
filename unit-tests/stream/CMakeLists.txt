# One source for every platform. nvcc's and hipcc's builds need a GPU, and are only built.
foreach(platform cxx sycl cuda hip)
  symheap_add_program(stream-${platform} PLATFORM ${platform} SOURCES streams.cpp)
endforeach()

set(passes MATCH "^passed$")
set(launch "^symheap: PE 0: symheap::collective_launch: a grid of")
set(refuses "${launch} [0-9]+ blocks of [34] threads cannot be resident, and at most [1-9][0-9]* can"
            "${launch} 1 blocks of 1048576 threads cannot be resident, and at most 0 can"
            REJECT "^symheap:(?!.*cannot be resident)")

set(cxx_options "")
symheap_add_test(stream-cxx PES 1 3 ${passes} ${refuses})

set(sycl_options TIMEOUT 300)
symheap_add_test(stream-sycl PES 1 2 ${sycl_options} ${passes} ${refuses})

# add_misuse(<name> <message> <platform>...)
function(add_misuse name message)
  foreach(platform IN LISTS ARGN)
    symheap_add_failure_test(stream-${platform}-bad-${name} PROGRAM stream-${platform} ARGS ${name}
                             PES 1 STATUS 1 MATCH "^symheap: PE 0: symheap::${message}"
                             ${${platform}_options})
  endforeach()
endfunction()

# The CUDA back end and its launches, on the test libcuda.
if(TARGET cuda)
  symheap_add_program(stream-libcuda PLATFORM cxx SOURCES streams.cpp LIBRARIES cuda
                      FLAGS -O1 -DDRIVER_API -isystem "${SYMHEAP_CUDA}/include")
  get_target_property(libcuda cuda SYMHEAP_FILE)
  cmake_path(GET libcuda PARENT_PATH libcuda_folder)
  set(libcuda_options ENV "LD_LIBRARY_PATH=${libcuda_folder}")
  symheap_add_test(stream-libcuda PES 1 3 ${libcuda_options} ${passes} REJECT "^symheap:")
  # Between nodes the wide cases go eagerly if copies are cheap, and in place if they are dear.
  foreach(rate 1000000 0.001)
    symheap_add_test(stream-libcuda-copy-${rate} PROGRAM stream-libcuda PES 3 ROUTES two ${passes}
                     REJECT "^symheap:" ${libcuda_options} SYMHEAP_COSTS=copy=${rate},bandwidth=1000)
  endforeach()
  add_misuse(not-attached "barrier_all: CUDA is not attached" libcuda)
  add_misuse(pe "put: PE 1 is out of range" libcuda)
  add_misuse(signal-op "put_signal: .*55" libcuda)
  add_misuse(wide-range "sum_reduce: .*not .*symmetric" libcuda)
  symheap_add_failure_test(stream-libcuda-bad-mismatch PROGRAM stream-libcuda ARGS mismatch PES 2
                           STATUS 1 MATCH "^symheap: PE .: symheap::sum_reduce: .*8302[01].*8302[01]"
                           ${libcuda_options})
  add_misuse(after-finalize "quiet: .*has been finalized" libcuda)

  add_test(NAME stream-ptx
           COMMAND "${Python3_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/ptx.py"
                   "${PROJECT_SOURCE_DIR}/device/kernels/stream.ptx" "${SYMHEAP_CUDA}/bin/ptxas")
  set_tests_properties(stream-ptx PROPERTIES TIMEOUT 120)
else()
  symheap_add_skipped_test(stream-libcuda "SYMHEAP_CUDA is not set")
endif()

add_misuse(pe "put: PE 1 is out of range" cxx sycl)
add_misuse(range "get_nbi: .*1099511627776" cxx)
add_misuse(overflow "put_nbi: .*2305843009213693953" cxx)
add_misuse(signal-op "put_signal: .*55" cxx)
add_misuse(address "iput: .*0x.*not .*symmetric" cxx)
add_misuse(fetch "signal_fetch: fetch is a null pointer" cxx)
add_misuse(comparison "wait_until_any: .*77" cxx)
add_misuse(team "sum_reduce: the team is SHMEM_TEAM_INVALID" cxx)
add_misuse(root "broadcast: PE -1 is out of range" cxx)
add_misuse(own-wait "host_stream::wait: a job would wait for itself" cxx)
add_misuse(before-init "host_stream::enqueue: .*call shmem_init first" cxx)
add_misuse(after-finalize "quiet: .*has been finalized" cxx sycl)

# The test on one PE goes first and fills the cache, rather than many PEs at once.
get_property(tests DIRECTORY PROPERTY TESTS)
list(FILTER tests INCLUDE REGEX "^stream-sycl")
list(REMOVE_ITEM tests stream-sycl.np1.one)
set_tests_properties(${tests} PROPERTIES DEPENDS stream-sycl.np1.one)
