symheap_add_program(idle_job PLATFORM cxx SOURCES idle_job.cpp)
symheap_add_program(limits PLATFORM cxx SOURCES limits.cpp LINK -lfabric)
symheap_add_program(shmem_bench PLATFORM c SOURCES shmem_bench.c)
symheap_add_program(collectives_bench PLATFORM c SOURCES collectives_bench.c)
symheap_add_program(kernel_bench PLATFORM cxx SOURCES kernel_bench.cpp)
symheap_add_program(phases_bench PLATFORM cxx SOURCES phases_bench.cpp)
symheap_add_program(patterns_bench PLATFORM c SOURCES patterns_bench.c)
symheap_add_program(extensions_bench PLATFORM c SOURCES extensions_bench.c)
symheap_add_program(contexts_bench PLATFORM cxx SOURCES contexts_bench.cpp)

# The benchmarks check the data that they move. Nothing here depends on the times.
symheap_add_test(shmem_bench PES 4 ROUTES two
  ARGS seconds=0.01 gups static_fetch_add pingpong_half_rtt get_bw_24KiB
  MATCH "^gups " "^static_fetch_add " "^pingpong_half_rtt " "^get_bw_24KiB ")
symheap_add_test(collectives_bench PES 3 ROUTES two ARGS seconds=0.001
  MATCH "^broadcast_4KiB " "^collect_4KiB " "^alltoalls_4KiB " "^sum_4KiB ")
symheap_add_test(kernel_bench PES 2 ROUTES one ENV SYMHEAP_STATS=1
  ARGS seconds=0.01 ring_round_trip MATCH "^ring_round_trip " "pe=0 .* ring=[1-9]")
symheap_add_test(phases_bench PES 3 ROUTES one ARGS seconds=0.005 bound
  MATCH "^last_put_before_computing " "^kernel_get_after_a_phase_p90 ")
symheap_add_test(patterns_bench PES 3 ROUTES one ARGS seconds=0.001 MATCH "^poll_pingpong " "^fcollect_64KiB ")
symheap_add_test(extensions_bench PES 2 ROUTES one ARGS 1 MATCH "^arm_and_fire_among_100000 ")
symheap_add_test(contexts_bench PES 2 ROUTES one ARGS 1 MATCH "^ring_round_trip_beside_a_flood ")
symheap_add_test(limits PES 1 LAUNCHER none ARGS libfabric_round_trip MATCH "^libfabric_round_trip ")

add_test(NAME symheap-bench COMMAND "${Python3_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/test_tool.py"
                                    "${SYMHEAP_PREFIX}/bin/symheap")
set_tests_properties(symheap-bench PROPERTIES TIMEOUT 200)

symheap_add_python_test(python-calls-bench SCRIPT python_calls.py ARGS --rounds=1 --count=10 PES 2
                        ROUTES one MATCH "^. reduce . [0-9.]+ . ")
