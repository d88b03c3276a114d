# What a job takes of its machine's memory, and how it lives within limits.

foreach(program cgroup descriptors limits locked release)
  symheap_add_program(memory-${program} PLATFORM c SOURCES ${program}.c ../harness.c
                      FLAGS -g -D_GNU_SOURCE)
endforeach()

set(passes MATCH "^passed$" REJECT "^symheap:")
symheap_add_test(memory-release PES 3 MORE_PES 1 4 ROUTES one two LIBFABRIC2 ${passes})
symheap_add_test(memory-holes PROGRAM memory-release ARGS holes PES 2 ROUTES one two ${passes})
if(SYMHEAP_CUDA)
  symheap_add_test(memory-pinned PROGRAM memory-release ARGS pinned PES 2 ROUTES one ${passes}
                   ENV "LD_LIBRARY_PATH=${CMAKE_CURRENT_BINARY_DIR}/../gpu/bin")
  add_dependencies(memory-release cuda)
else()
  symheap_add_skipped_test(memory-pinned "SYMHEAP_CUDA is not set")
endif()

set(limits PROGRAM memory-limits MATCH "^passed$" REJECT "^symheap:(?!.*cannot map)"
           ENV SHMEM_SYMMETRIC_SIZE=2G)
set(short MATCH "^symheap: PE 0: shmem_calloc: on PE [0-9]+, cannot map .*ulimit -v")
symheap_add_test(memory-addresses ${limits} ARGS 2000 0 PES 1 4 MORE_PES 8 ROUTES one two ${short})
# The heap, then the library's space, and then static data are too large for the node's file.
symheap_add_test(memory-files-1000 ${limits} ARGS 0 1000 PES 4 ROUTES one)
symheap_add_test(memory-files-100 ${limits} ARGS 0 100 PES 3 ROUTES one two)
symheap_add_test(memory-files-25 ${limits} ARGS 0 25 PES 3 MORE_PES 1 8 ROUTES one two)
symheap_add_test(memory-both ${limits} ARGS 2000 50 PES 4 ROUTES one ${short})
symheap_add_failure_test(memory-statics-over-limit PROGRAM memory-limits ARGS 0 10 PES 1
                         MATCH "^symheap: PE 0: shmem_init: .*static data.*ulimit -f")
symheap_add_test(memory-descriptors PES 2 ROUTES one ENV SHMEM_SYMMETRIC_SIZE=4G
  MATCH "^passed$" "^symheap: PE 0: shmem_malloc: on PE 1, .*raise ulimit -n.*ulimit -f")

symheap_add_test(memory-mapped PROGRAM memory-locked ARGS never PES 3 ROUTES one ${passes})
# Root in a container may lack the capability, so this tries it. The flags lock pages only once touched.
execute_process(COMMAND "${Python3_EXECUTABLE}" -c
  "import ctypes, mmap\nroom = mmap.mmap(-1, 1 << 30)\nraise SystemExit(ctypes.CDLL(None).mlockall(5))"
  RESULT_VARIABLE cannot_lock)
foreach(when before after)
  if(cannot_lock)
    symheap_add_skipped_test(memory-locked-${when} "ulimit -l is under 1 GiB")
  else()
    symheap_add_test(memory-locked-${when} PROGRAM memory-locked ARGS ${when} PES 2 ROUTES one
                     ${passes})
  endif()
endforeach()

symheap_add_test(memory-cgroup PES 1 3 ROUTES one two REJECT "^symheap:(?!.*cannot allocate)"
  MATCH "^passed$" "^symheap: PE 0: shmem_malloc: .*105906176 bytes.*cgroup.*memory.max")
