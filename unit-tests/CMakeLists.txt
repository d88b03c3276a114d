# The host API. A job on libfabric is slow to start, so each program holds many cases.

foreach(program atomics bad_input endings footprint heap messages ordering progress rma_sizes rma_types waits)
  symheap_add_program(${program} PLATFORM c SOURCES ${program}.c harness.c FLAGS -g -pthread)
endforeach()
foreach(program counts threads)
  symheap_add_program(${program} PLATFORM cxx SOURCES ${program}.cpp harness.c FLAGS -g -pthread)
endforeach()

function(add_passing_test name)
  symheap_add_test(${name} ${ARGN} MATCH "^passed$" REJECT "^symheap:")
endfunction()

add_passing_test(atomics PES 1 2 4 MORE_PES 3 8 LIBFABRIC2)
add_passing_test(counts PES 2)
add_passing_test(footprint PES 1 2 4 LIBFABRIC2 REJECT "symheap stats")
add_passing_test(ordering PES 1 2 3 MORE_PES 4 8 LIBFABRIC2)
add_passing_test(progress PES 2 3 MORE_PES 4 8 LIBFABRIC2)
add_passing_test(rma_huge PROGRAM rma_sizes ARGS huge PES 2 MORE_PES 1 3 ROUTES one each LIBFABRIC2)
add_passing_test(rma_sizes PES 1 2 MORE_PES 3 4 LIBFABRIC2)
add_passing_test(rma_types PES 1 3 MORE_PES 2 4 LIBFABRIC2)
add_passing_test(threads PES 1 3 MORE_PES 2 4 LIBFABRIC2)
add_passing_test(waits PES 1 3 MORE_PES 2 4 LIBFABRIC2)

# An allocation that returns NULL says why, once for the job.
symheap_add_test(heap PES 1 3 MORE_PES 2 4 ENV SHMEM_SYMMETRIC_SIZE=1M LIBFABRIC2
  MATCH "^passed$" "^symheap: PE 0: shmem_malloc: .* 1125899906842624 bytes.*SHMEM_SYMMETRIC_SIZE"
        "^symheap: PE 0: shmem_align: alignment 4611686018427387904 is over the limit of [0-9]+"
  REJECT "^symheap:(?!.*(cannot allocate|over the limit))")

add_passing_test(footprint.alone PROGRAM footprint PES 1 LAUNCHER none)
add_passing_test(footprint.hydra PROGRAM footprint PES 4 LAUNCHER hydra)
add_passing_test(ordering.hydra PROGRAM ordering PES 4 ROUTES two LAUNCHER hydra FULL)

include(endings.cmake)
include(settings.cmake)
include(messages.cmake)
include(proxy_thread.cmake)
include(bad_input.cmake)
include(install/tests.cmake)
