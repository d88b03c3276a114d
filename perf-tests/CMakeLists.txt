symheap_add_program(shmem_bench PLATFORM c SOURCES shmem_bench.c)
symheap_add_program(kernel_bench PLATFORM cxx SOURCES kernel_bench.cpp)
symheap_add_program(idle_job PLATFORM cxx SOURCES idle_job.cpp)

# The benchmarks check the data that they move. Nothing here depends on the times.
foreach(program shmem_bench kernel_bench)
  symheap_add_test(${program} PES 2 ROUTES each MATCH "^put_rate_8B " "^put_bw_1MiB ")
endforeach()
symheap_add_test(shmem_bench.collectives PROGRAM shmem_bench PES 8 ROUTES one
  ARGS sum_reduce_1MiB bcast_barrier_8B MATCH "^sum_reduce_1MiB " "^bcast_barrier_8B ")

symheap_add_program(extensions_bench PLATFORM c SOURCES extensions_bench.c)
symheap_add_test(extensions_bench PES 2 ROUTES one ARGS 1 MATCH "^arm_and_fire_among_100000 ")
