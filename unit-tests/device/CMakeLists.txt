# One suite for every platform. Its kernels are in two translation units, of which one attaches.
# CUDA, with and without relocatable device code, and HIP are only built.
set(sources main.cpp cases.cpp)
foreach(platform cxx sycl cuda hip)
  symheap_add_program(device-${platform} PLATFORM ${platform} SOURCES ${sources} LINK -ldl)
endforeach()
if(SYMHEAP_FULL)
  symheap_add_program(device-cuda-rdc PLATFORM cuda SOURCES ${sources} FLAGS -rdc=true)
endif()

# The SYCL runtime takes a minute to compile these kernels.
set(sycl_options TIMEOUT 600)
set(cxx_options "")

symheap_add_test(device-cxx PES 1 2)
symheap_add_test(device-cxx PES 3 ROUTES one two LIBFABRIC2)
symheap_add_test(device-cxx PES 4 7 ROUTES two each FULL)
symheap_add_test(device-sycl PES 1 2 ${sycl_options})

# As on a GPU without native host atomics: data goes directly, and an added signal by ring.
symheap_add_test(device-cxx-ring-atomics PROGRAM device-cxx ARGS ring-atomics PES 2 ROUTES one)
symheap_add_test(device-cxx-ring-atomics PROGRAM device-cxx ARGS ring-atomics PES 4 ROUTES two FULL)
symheap_add_test(device-sycl-ring-atomics PROGRAM device-sycl ARGS ring-atomics PES 2 ROUTES one
                 ${sycl_options})
# As on a GPU that cannot reach host memory.
symheap_add_test(device-cxx-unreachable PROGRAM device-cxx ARGS unreachable PES 2 ROUTES one)
symheap_add_test(device-cxx-huge PROGRAM device-cxx ARGS huge PES 2 ROUTES two
                 ENV SHMEM_SYMMETRIC_SIZE=2G)

# The checks are the same on every platform. SYCL repeats those whose path or group differs.
set(on_sycl pe range overflow comparison dead_context root unreachable_wait mismatch)
function(add_failure name)
  symheap_add_failure_test(device-cxx-bad-${name} PROGRAM device-cxx ARGS ${name} PES 2 STATUS 1
                           ${ARGN})
  if(name IN_LIST on_sycl)
    symheap_add_failure_test(device-sycl-bad-${name} PROGRAM device-sycl ARGS ${name} PES 2 STATUS 1
                             ${ARGN} ${sycl_options})
  endif()
endfunction()

function(add_misuse name message)
  add_failure(${name} ROUTES one MATCH "^symheap: PE 1: symheap::${message}")
endfunction()

add_misuse(pe "p: .*PE 2")
add_misuse(negative_pe "g: .*PE -1")
add_misuse(address "get: .*0x.*not .*symmetric")
add_misuse(range "put: .*8796093022208")
add_misuse(overflow "put_nbi: .*2305843009213693953")
add_misuse(misaligned "atomic_fetch_add: .*0x[0-9a-f]*2 is misaligned")
add_misuse(comparison "wait_until: .*77")
add_misuse(signal_op "put_signal: .*55")
add_misuse(signal "put_signal_nbi: .*0x.*not .*symmetric")
add_misuse(null_array "put: the local array is a null pointer")
add_misuse(stride "iput: .*8796093022216")
add_misuse(dead_team "team_n_pes: team 0x.* has been destroyed")
add_misuse(invalid_team "sync: the team is SHMEM_TEAM_INVALID")
add_misuse(dead_context "p: context 0x.* has been destroyed")
add_misuse(context_pe "atomic_inc: PE 1 is out of range. use a PE from 0 to 0")
add_misuse(root "broadcast: PE 2 is out of range")
add_misuse(dead_space "p: address 0x.* is in a space that has been destroyed")
add_misuse(past_space "get: 8388608 bytes .* past the end of a space from shmemx_space_create")
add_misuse(local_signal "get_signal_nbi: .*0x.*not .*symmetric")
add_failure(outsider ROUTES one MATCH "^symheap: PE 1: a kernel's call: PE 0 is outside the team")
add_misuse(unreachable_wait "wait_until: .*use the GPU heap")

# Either PE may be the first to notice.
function(add_mismatch name theirs)
  add_failure(${name} ROUTES two MATCH "^symheap: PE .: symheap::.*: mismatch: " "${theirs}"
              "symheap::sum_reduce of 8000 bytes")
endfunction()

add_mismatch(mismatch "symheap::sum_reduce of 8 bytes")
add_mismatch(other_collective "a barrier or sync")
add_mismatch(other_algorithm "symheap::sum_reduce of 320000 bytes")
add_mismatch(other_dest "with its dest at byte")

function(add_detached platform moment message)
  symheap_add_failure_test(device-${platform}-${moment} PROGRAM device-${platform} ARGS ${moment}
                           PES 1 MATCH "symheap: .*${message}" ${${platform}_options})
endfunction()

add_detached(cxx before-init "symheap::attach: .*call shmem_init first")
add_detached(cxx after-finalize "symheap::attach: .*has been finalized")
add_detached(sycl before-init "while it was not attached")
add_detached(sycl after-finalize "while it was not attached")

symheap_add_test(device-cxx-again PROGRAM device-cxx ARGS again PES 2 ROUTES two)
symheap_add_test(device-sycl-again PROGRAM device-sycl ARGS again PES 2 ROUTES two ${sycl_options})
symheap_add_failure_test(device-cxx-old-headers PROGRAM device-cxx ARGS old-headers PES 2 ROUTES one
                         MATCH "^symheap: PE .: symheap::attach: .*ABI version [0-9]+, but .* version")

# The first test of each kernel fills the cache, rather than many PEs at once.
set(firsts device-sycl.np1.one device-sycl-bad-pe.np2.one)
get_property(tests DIRECTORY PROPERTY TESTS)
list(FILTER tests INCLUDE REGEX "^device-sycl")
list(REMOVE_ITEM tests ${firsts})
set_tests_properties(${tests} PROPERTIES DEPENDS "${firsts}")

symheap_add_failure_test(device-hip-without-a-gpu PROGRAM device-hip PES 1 ENV HIP_VISIBLE_DEVICES=-1
                         MATCH "^symheap: PE 0: symheap::attach: hipGetDeviceCount failed")

add_subdirectory(ptx)
add_subdirectory(tsan)
