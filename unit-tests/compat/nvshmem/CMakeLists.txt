if(NOT SYMHEAP_CUDA)
  symheap_add_skipped_test(nvshmem "SYMHEAP_CUDA is not set")
  return()
endif()

# It needs a GPU, so `make gpu-check` runs it.
symheap_add_program(nvshmem-api-cuda PLATFORM cuda SOURCES api.cu newer_calls.cpp FLAGS -rdc=true)

set(cuda_headers -isystem "${SYMHEAP_CUDA}/include" -isystem "${SYMHEAP_CUDA}/include/cccl")
symheap_add_program(nvshmem-api-cxx PLATFORM cxx
                    SOURCES host.cpp kernels.cpp newer_calls.cpp runtime.cpp ../../harness.c
                    LIBRARIES cuda FLAGS -O0 ${cuda_headers} LINK -ldl)
get_target_property(libcuda cuda SYMHEAP_FILE)
cmake_path(GET libcuda PARENT_PATH libcuda_folder)
set(on_test_cuda PROGRAM nvshmem-api-cxx ENV "LD_LIBRARY_PATH=${libcuda_folder}")

symheap_add_test(nvshmem ${on_test_cuda} PES 3
                 MATCH "^passed$" REJECT "^symheap:")
symheap_add_test(nvshmem-refusals ${on_test_cuda} NVSHMEM_INFO=1 NVSHMEM_DEBUG=INFO ARGS refusals PES 1
                 MATCH "^passed$" "^NVSHMEM_DEBUG is set, and ignored"
                       "PE 0: nvshmemx_cumodule_init: .*NOT_FOUND. build the module"
                       "PE 0: .*collective_launch: a grid of 9 blocks .* at most 8"
                       "PE 0: nvshmemx_buffer_unregister: no registered buffer"
                       "PE 0: nvshmem_malloc: .*1125899906842624 bytes.* NVSHMEM_SYMMETRIC_SIZE")
symheap_add_test(nvshmem-whole-heap ${on_test_cuda} NVSHMEM_SYMMETRIC_SIZE=64M ARGS whole-heap PES 1
                 MATCH "^passed$" REJECT "^symheap:")
# Only a kernel's own polls can deliver what it waits for.
symheap_add_test(nvshmem-full-chip ${on_test_cuda} TEST_CUDA=full-chip,one-context ARGS full-chip
                 PES 2 ROUTES each TIMEOUT 60 MATCH "^passed$" REJECT "^symheap:")
symheap_add_test(nvshmem-kernel-exit ${on_test_cuda} ARGS kernel-exit PES 2 STATUS 7
                 REJECT "^symheap: PE")

function(add_misuse name message)
  symheap_add_test(nvshmem-bad-${name} ${on_test_cuda} ARGS ${name} PES 1 STATUS 1
                   MATCH "^symheap: PE 0: ${message}")
endfunction()
add_misuse(size "nvshmemx_init_attr: NVSHMEM_SYMMETRIC_SIZE=.lots")
add_misuse(flags "nvshmemx_init_attr: the flags 6 name no one way")
add_misuse(id "nvshmemx_init_attr: .*ID")
add_misuse(gpu "nvshmemx_init_attr: there is no GPU 99 among")
add_misuse(no-mpi "nvshmemx_init_attr: the program's MPI cannot be found")
add_misuse(symmetric "nvshmemx_buffer_register_symmetric: symheap does not offer this: .*nvshmem_malloc")
add_misuse(comparison "nvshmemx_uint64_wait_until_on_stream: 6 is not a comparison")
add_misuse(signal-op "nvshmemx_signal_op: 0 is not a signal operation")
add_misuse(team "nvshmem_team_sync: team 42 has been destroyed")
add_misuse(node "nvshmem_team_destroy: a predefined team")
add_misuse(scatter "nvshmem_uint64_sum_reducescatter: with nreduce 1099511627776 .* not all symmetric")
# This program also attaches by symheap's name, so its kernels might use either.
add_misuse(kernel-comparison "nvshmem_wait_until_all or symheap::wait_until_all: 6 .*NVSHMEM_CMP_EQ")
add_misuse(kernel-signal-op "nvshmem_put_signal or symheap::put_signal: 1 .*NVSHMEM_SIGNAL_SET")
add_misuse(kernel-pair "nvshmem_p or symheap::p: -3 is not a queue pair")
add_misuse(kernel-gather "nvshmem_fcollect or symheap::fcollect: the destination tile has 0 .* the 1 ")
add_misuse(kernel-team "nvshmem_barrier or symheap::barrier: team 42 has been destroyed")

symheap_add_program(nvshmem-hangs PLATFORM cxx SOURCES hangs.cpp runtime.cpp LIBRARIES cuda
                    FLAGS -O0 -g1 ${cuda_headers} LINK -ldl)
function(add_hang name)
  symheap_add_test(nvshmem-hang-${name} PROGRAM nvshmem-hangs ARGS ${name} ROUTES one STATUS nonzero
                   ENV "LD_LIBRARY_PATH=${libcuda_folder}" ${ARGN})
endfunction()
set(only_theirs REJECT "\\bshmem_|symheap::")
set(queued "nvshmemx_wait_until_on_stream or nvshmem_wait_until in a kernel waits for .* == 1")
add_hang(before-init PES 1 MATCH "PE 0: nvshmem_quiet: .*call nvshmem_init first")
add_hang(address PES 1 MATCH "PE 0: nvshmem_int_p: .*use memory from nvshmem_malloc")
add_hang(our-address PES 1 MATCH "PE 0: shmem_int_p: .*use memory from shmem_malloc")
add_hang(queued-address PES 1 MATCH "PE 0: nvshmemx_p_on_stream or nvshmem_p: .* from nvshmem_malloc")
add_hang(deadlock PES 2 MATCH "^symheap: deadlock" "PE 0: nvshmem_barrier_all at .*hangs.cpp"
         "PE 1: shmem_int_wait_until at .*hangs.cpp")
add_hang(mismatch PES 2 ${only_theirs} MATCH "mismatch: .* is in nvshmem_finalize")
add_hang(gone PES 2 ${only_theirs} MATCH "PE 0: nvshmem_barrier_all at "
         "^symheap: PE 1 exited .* without nvshmem_finalize .* with nvshmem_global_exit")
add_hang(killed PES 2 ${only_theirs} MATCH "^symheap: PE 1 ended without nvshmem_finalize")
add_hang(timeout PES 1 ENV SYMHEAP_TIMEOUT=1 ${only_theirs} MATCH "which is SYMHEAP_TIMEOUT"
         "PE 0: nvshmemx_int_g_on_stream at .*hangs.cpp:[0-9]+ waits for its queued calls$")
add_hang(finalize PES 2 ${only_theirs} MATCH "^symheap: every PE is in nvshmem_finalize .* cancelled"
         "${queued}")

function(add_checks script)
  foreach(check IN LISTS ARGN)
    add_test(NAME nvshmem-${script}-${check}
             COMMAND "${Python3_EXECUTABLE}" -B "${CMAKE_CURRENT_SOURCE_DIR}/${script}.py" ${check}
                     "${SYMHEAP_PREFIX}" "${SYMHEAP_CUDA}")
    set_tests_properties(nvshmem-${script}-${check} PROPERTIES TIMEOUT 300)
    symheap_run_early(nvshmem-${script}-${check})
  endforeach()
endfunction()
add_checks(builds registers size bounds cxx20 refusals warnings listing)
add_checks(tree libraries package foreign deep_ep)

# Init from a communicator of each ABI, and from a unique ID. Everything stays on loopback.
find_package(PkgConfig REQUIRED)
set(SYMHEAP_LAUNCHER_openmpi mpirun.openmpi --allow-run-as-root --oversubscribe
    --mca oob_tcp_if_include lo --mca pml ob1 --mca btl self,vader -np)
function(add_beside mpi launcher)
  pkg_check_modules(${mpi} REQUIRED QUIET ${mpi})
  symheap_add_program(nvshmem-${mpi} PLATFORM c SHARED SOURCES mpi_side.c
                      FLAGS ${${mpi}_CFLAGS} LINK ${${mpi}_LDFLAGS})
  get_target_property(side nvshmem-${mpi} SYMHEAP_FILE)
  foreach(way IN LISTS ARGN)
    symheap_add_test(nvshmem-${mpi}-${way} ${on_test_cuda} UCX_TLS=sm,self SYMHEAP_INTERFACE=lo
                     HWLOC_COMPONENTS=-gl,-opencl,-pci,-linuxio LAUNCHER ${launcher}
                     ARGS ${way} "${side}" PES 2 ROUTES one MATCH "^passed$" REJECT "^symheap:")
  endforeach()
endfunction()
add_beside(mpich hydra by-communicator by-id)
add_beside(ompi-c openmpi by-communicator)
