# The tests of `make verbs`. They need the Soft-RoCE devices of scripts/verbs/, so they exist only
# when scripts/verbs.sh configures this folder.

set(verbs "verbs;ofi_rxm")
add_custom_target(stalls ALL)
set(stall_settings "TEST_PREFIX=${SYMHEAP_PREFIX}" TEST_VERBOSE=1 PYTHONDONTWRITEBYTECODE=1)
symheap_name_programs(stalls stall_settings scenes queued-cxx)
get_target_property(stencil stencil-cxx SYMHEAP_FILE)
get_target_property(network network SYMHEAP_FILE)
# With a wrong hardware address for rxe1, what rxe0 sends it is lost, and no link goes down.
set(neighbour "10.9.0.2 dev rail0")
set(cut "ip neighbour replace ${neighbour} lladdr 02:00:00:00:00:01")

# Runs one case of ../hangs, which starts a job of its own and then shows its output.
function(add_stall build suffix case)
  set(library TEST_LIBFABRIC=)
  if(build EQUAL 2)
    set(library "TEST_LIBFABRIC=${SYMHEAP_LIBFABRIC2}/lib")
  endif()
  add_provider_test(${build} "${verbs}" .${suffix} LAUNCHER none TIMEOUT 300 PES 1
    COMMAND env ${stall_settings} ${library} "${Python3_EXECUTABLE}"
            "${PROJECT_SOURCE_DIR}/unit-tests/hangs/reports.py" --soak --only "${case}"
    MATCH "^1 cases, of which 0 failed$")
endfunction()

# add_variant(<build> <suffix> <NAME=value> <program> <regex>...)
function(add_variant build suffix setting program)
  get_target_property(file ${program} SYMHEAP_FILE)
  add_provider_test(${build} "${verbs}" .${suffix} TIMEOUT 900 PES 2
    COMMAND env ${setting} "${file}" MATCH "^passed$" ${ARGN})
endfunction()

get_directory_property(others TESTS)
foreach(build 1 2)
  add_provider_check(${build} "${verbs}")
  # Emulation is slow, and the guest has two CPUs.
  add_provider_suite(${build} "${verbs}" 2)
  add_provider_test(${build} "${verbs}" .stencil TIMEOUT 900 PES 2 COMMAND "${stencil}"
    MATCH "verified$" "direct=0 ring=1600 fabric=1600 ")
  add_stall(${build} stall "a_transfer_to_a_stopped_pe.*2, .oshrun")
  add_stall(${build} kernel_stall a_kernels_transfer_to_a_stopped_pe)
  add_provider_test(${build} "${verbs}" .cut PES 2 STATUS 1
    COMMAND env SYMHEAP_TIMEOUT=10 "${network}" cut "${cut}"
    MATCH "which is SYMHEAP_TIMEOUT" "PE 0: a put of [0-9]+ bytes to PE 1 has not moved")
  add_test(NAME mend_link.${build} COMMAND sh -c "ip neighbour delete ${neighbour}")
  set_tests_properties(providers.${build}.verbs+ofi_rxm.cut.np2.each PROPERTIES
                       FIXTURES_REQUIRED link${build})
  set_tests_properties(mend_link.${build} PROPERTIES FIXTURES_CLEANUP link${build})
endforeach()

# By default each of two PEs takes one device.
set(on_both "^symheap: PE 0: .* on rxe0, rxe1$")
add_provider_test(2 "${verbs}" .rails TIMEOUT 300 PES 2
  COMMAND env SYMHEAP_NICS=2 "${SYMHEAP_PREFIX}/bin/symheap" info --check --report /dev/null
  MATCH ${on_both} " put +4194304 B .* on 2 NICs$" " get +4194304 B .* on 2 NICs$")
add_variant(1 rails.rma_sizes SYMHEAP_NICS=2 rma_sizes ${on_both})
add_variant(2 rails.ordering SYMHEAP_NICS=2 ordering ${on_both})
add_variant(1 no_offload.ordering SYMHEAP_OFFLOAD=0 ordering)
# With this monitor the program's own memory is registered, and libfabric caches that.
add_variant(2 cached.buffers FI_MR_CACHE_MONITOR=userfaultfd buffers)
add_provider_test(2 "${verbs}" .sparse PES 2 TIMEOUT 300 COMMAND "${network}" sparse MATCH "^passed$")

# An ordinary user's limit on locked memory. rxm pins some only later, and would hang without it.
get_target_property(sizes rma_sizes SYMHEAP_FILE)
set(as_user setpriv --bounding-set -ipc_lock --inh-caps -ipc_lock prlimit)
foreach(build 1 2)
  add_provider_test(${build} "${verbs}" .low_limit PES 2 TIMEOUT 900
    COMMAND ${as_user} --memlock=67108864 "${sizes}"
    MATCH "^passed$" "^symheap: PE 0: proxy: warning: rxe0 cannot register .*ulimit -l.$")
endforeach()
symheap_add_failure_test(providers.1.verbs.lowest_limit PROGRAM network-shell PES 2 ROUTES each
  ENV SYMHEAP_PROVIDER=verbs ARGS -c "exec \"$@\"" sh ${as_user} --memlock=31457280 "${sizes}"
  STATUS 1 MATCH "shmem_init: cannot open verbs.*MiB more than it may.*ulimit -l")
get_directory_property(tests TESTS)
list(REMOVE_ITEM tests ${others})
set_tests_properties(${tests} PROPERTIES LABELS verbs)
