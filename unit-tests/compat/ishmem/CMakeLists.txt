symheap_add_program(ishmem-harness SHARED PLATFORM c SOURCES ../../harness.c)
symheap_add_program(ishmem PLATFORM sycl SOURCES api.cpp LIBRARIES ishmem-harness
                    FLAGS -O1 -Xarch_host -O0)

set(options PROGRAM ishmem TIMEOUT 300)
set(prints "^passed$" "^from a kernel$"
           "^symheap: PE 1: ishmemx_print: warning: kernel.cpp:12: work: 100%s$")
symheap_add_test(ishmem ${options} PES 2 ROUTES one MATCH ${prints} REJECT "only with")
symheap_add_test(ishmem ${options} PES 2 ROUTES two
                 ENV ISHMEM_DEBUG=1 ISHMEM_INFO=1 ISHMEM_RUNTIME=MPI
                 MATCH ${prints} "PE 1: ishmemx_print: debug: only with ISHMEM_DEBUG$"
                       "^ISHMEM_RUNTIME is set, and ignored")

function(add_misuse name message)
  symheap_add_failure_test(ishmem-bad-${name} ${options} ARGS ${name} PES 1 STATUS 1
                           MATCH "^symheap: PE 0: ${message}")
endfunction()
add_misuse(kernel-error "ishmemx_print: no luck with shmem_init$")
add_misuse(kernel-team "ishmem_team_n_pes: team 42 has been destroyed")
add_misuse(before-init "ishmem_malloc: .*call ishmem_init first")
add_misuse(null-attr "ishmemx_init_attr: attr is a null pointer")
add_misuse(runtime "ishmemx_init_attr: the runtime 9 is not known")
add_misuse(communicator "ishmemx_init_attr: mpi_comm is set, but .* without MPI")
add_misuse(size "ishmem_init: ISHMEM_SYMMETRIC_SIZE=.lots")
add_misuse(address "ishmem_long_put: .*use memory from ishmem_malloc")
add_misuse(comparison "ishmem_test: 9 is not a comparison. use ISHMEM_CMP_EQ")
add_misuse(team "ishmem_team_sync: team 42 has been destroyed")

# A test on one PE goes first and fills the cache, rather than many PEs at once.
get_property(tests DIRECTORY PROPERTY TESTS)
list(REMOVE_ITEM tests ishmem-bad-kernel-error.np1.one)
set_tests_properties(${tests} PROPERTIES DEPENDS ishmem-bad-kernel-error.np1.one)
# These two have further kernels.
set_tests_properties(ishmem.np2.two PROPERTIES DEPENDS ishmem.np2.one)

symheap_add_program(ishmem-hangs PLATFORM sycl SOURCES hangs.cpp FLAGS -O1 -Xarch_host -g1)
set(hanging PROGRAM ishmem-hangs ROUTES one TIMEOUT 300)
function(add_hang name)
  symheap_add_test(ishmem-hang-${name} ${hanging} ARGS ${name} STATUS 1 ${ARGN})
endfunction()
set(only_theirs REJECT "\\bshmem_(?!global_exit)|symheap::")
set(queued "ishmemx_wait_until_on_queue or ishmem_wait_until in a kernel waits for .* == 1, and sees 0$")
set(cancelled "^symheap: every PE is in ishmem_finalize .* cancelled" "${queued}")
add_hang(finalize PES 1 MORE_PES 2 ${only_theirs} MATCH ${cancelled}
         "ishmem_finalize at .*hangs.cpp:[0-9]+ waits for its kernels and queued calls$")
add_hang(nested PES 2 ${only_theirs} MATCH ${cancelled} "PE 0: ishmem_finalize .*lacks PE 1$")
add_hang(free PES 1 ENV SYMHEAP_TIMEOUT=1 ${only_theirs} MATCH "which is SYMHEAP_TIMEOUT"
         "PE 0: ishmem_free at .*hangs.cpp:[0-9]+ waits for its queued calls$")
add_hang(deadlock PES 2 ${only_theirs} MATCH "^symheap: deadlock"
         "PE 0: ishmem_barrier_all at .*hangs.cpp" "PE 1: ishmem_int_wait_until at .*hangs.cpp")
add_hang(mismatch PES 2 ${only_theirs} MATCH "^symheap: PE .: ishmem_sum_reduce: mismatch")
add_hang(gone PES 2 ${only_theirs} MATCH "^symheap: PE 1 exited .* without ishmem_finalize"
         "PE 0: ishmem_sync_all at ")
add_hang(both PES 2 ENV SYMHEAP_TIMEOUT=1 MATCH "PE 0: ishmem_wait_until at "
         "PE 1: shmem_int_wait_until at ")
symheap_add_test(ishmem-hang-late ${hanging} ARGS late PES 1 FULL MATCH "^passed$" REJECT "^symheap:")
if(SYMHEAP_SYCL)
  # The first fills the cache.
  set_tests_properties(ishmem-hang-finalize.np1.one ishmem-hang-nested.np2.one
                       PROPERTIES DEPENDS ishmem-hang-free.np1.one)
endif()

find_package(PkgConfig REQUIRED)
foreach(mpi mpich ompi-c)
  pkg_check_modules(${mpi} REQUIRED QUIET ${mpi})
  list(TRANSFORM ${mpi}_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE ${mpi}_headers)
  symheap_add_program(ishmem-unlinked-${mpi} PLATFORM cxx SOURCES unlinked.cpp
                      FLAGS ${${mpi}_headers})
  symheap_add_test(ishmem-unlinked-${mpi} PES 1 LAUNCHER none)
endforeach()

symheap_add_program(ishmem-mpi PLATFORM sycl SOURCES mpi.cpp LIBRARIES ishmem-harness
                    FLAGS -O0 ${mpich_headers} LINK ${mpich_LDFLAGS})
set(by_mpi PROGRAM ishmem-mpi LAUNCHER hydra ROUTES one ENV UCX_TLS=sm,self)
symheap_add_test(ishmem-mpi-split ${by_mpi} ARGS split PES 3 MATCH "^passed$")
symheap_add_test(ishmem-mpi-world ${by_mpi} ARGS world PES 3 MATCH "^passed$")
symheap_add_failure_test(ishmem-mpi-absent ${by_mpi} SYMHEAP_TIMEOUT=1 ARGS absent PES 2
                         MATCH "^symheap: PE 0: ishmemx_init_attr: has waited .*SYMHEAP_TIMEOUT")
symheap_add_failure_test(ishmem-mpi-stopped ${by_mpi} ARGS stopped PES 1
                         MATCH "^symheap: PE 0: ishmemx_init_attr: .*call MPI_Init")

if(NOT SYMHEAP_SYCL)
  symheap_add_skipped_test(ishmem-package "SYMHEAP_SYCL is not set")
  return()
endif()
add_test(NAME ishmem-package
         COMMAND "${CMAKE_CTEST_COMMAND}" --build-and-test "${CMAKE_CURRENT_SOURCE_DIR}/package"
                 "${CMAKE_CURRENT_BINARY_DIR}/package" --build-generator "${CMAKE_GENERATOR}"
                 --build-options "-DCMAKE_CXX_COMPILER=${SYMHEAP_SYCL}/bin/icpx"
                                 "-DISHMEM_ROOT=${SYMHEAP_PREFIX}/ishmem"
                                 "-DCMAKE_BUILD_RPATH=${SYMHEAP_SYCL}/lib"
                 --test-command application)
set_tests_properties(ishmem-package PROPERTIES TIMEOUT 300
                     PASS_REGULAR_EXPRESSION "\nlinked to OpenSHMEM 1\n")
add_test(NAME ishmem-tree
         COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/tree.sh" "${SYMHEAP_PREFIX}" "${SYMHEAP_SYCL}")
set_tests_properties(ishmem-tree PROPERTIES TIMEOUT 120)
