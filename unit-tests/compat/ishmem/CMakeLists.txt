symheap_add_program(ishmem-harness SHARED PLATFORM c SOURCES ../../harness.c)
symheap_add_program(ishmem PLATFORM sycl SOURCES api.cpp LIBRARIES ishmem-harness
                    FLAGS -O1 -Xarch_host -O0)

# The SYCL runtime compiles the kernels when they first run, so the tests share a cache.
set(options PROGRAM ishmem TIMEOUT 300 ENV SYCL_CACHE_PERSISTENT=1
            "SYCL_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/jit")
set(prints "^passed$" "^from a kernel$"
           "^symheap: PE 1: ishmemx_print: warning: kernel.cpp:12: work: 100%s$")
symheap_add_test(ishmem ${options} PES 2 ROUTES one MATCH ${prints} REJECT "only with")
symheap_add_test(ishmem ${options} ISHMEM_DEBUG=1 ISHMEM_INFO=1 ISHMEM_RUNTIME=MPI PES 2 ROUTES two
                 MATCH ${prints} "PE 1: ishmemx_print: debug: only with ISHMEM_DEBUG$"
                       "^ISHMEM_RUNTIME is set, and ignored")

function(add_misuse name message)
  symheap_add_failure_test(ishmem-bad-${name} ${options} ARGS ${name} PES 1 STATUS 1
                           MATCH "^symheap: PE 0: ${message}")
endfunction()
add_misuse(kernel-error "ishmemx_print: out of luck$")
add_misuse(kernel-team "symheap::team_n_pes: team 0x2a has been destroyed")
add_misuse(before-init "ishmem_malloc: .*init first")
add_misuse(null-attr "ishmemx_init_attr: attr is a null pointer")
add_misuse(runtime "ishmemx_init_attr: the runtime 9 is not known")
add_misuse(communicator "ishmemx_init_attr: mpi_comm is set, but .* without MPI")
add_misuse(size "ishmem_init: ISHMEM_SYMMETRIC_SIZE=.lots")
add_misuse(team "ishmem_team_sync: team 42 has been destroyed")

# A test on one PE goes first and fills the cache, rather than many PEs at once.
get_property(tests DIRECTORY PROPERTY TESTS)
list(REMOVE_ITEM tests ishmem-bad-kernel-error.np1.one)
set_tests_properties(${tests} PROPERTIES DEPENDS ishmem-bad-kernel-error.np1.one)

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
                                 "-DCMAKE_PREFIX_PATH=${SYMHEAP_PREFIX}/lib/symheap/compat"
                                 "-DCMAKE_BUILD_RPATH=${SYMHEAP_SYCL}/lib"
                 --test-command application)
set_tests_properties(ishmem-package PROPERTIES TIMEOUT 300
                     PASS_REGULAR_EXPRESSION "\nlinked to OpenSHMEM 1\n")
