# The back end of torch.distributed._symmetric_memory, and the example that uses it.
set(cache "TORCH_EXTENSIONS_DIR=${CMAKE_CURRENT_BINARY_DIR}/extensions")

function(add_case name script)
  symheap_add_torch_test(symm.${name} ${script} ENV ${cache} ${ARGN})
endfunction()

# Every other job then finds the library built, and must not build it again.
symheap_add_test(symm.ahead_of_time PROGRAM python ARGS -m symheap.torch PES 1 LAUNCHER none
  ENV "PYTHONPATH=${SYMHEAP_BUILD}/python" PYTHONDONTWRITEBYTECODE=1 ${cache} TIMEOUT 300
  MATCH "^/.*/symmetric_memory-.*so$" REJECT "warning:")
add_test(NAME symm.queued.build COMMAND "${SYMHEAP_PREFIX}/bin/oshc++" -std=c++20 -Wall -Wextra -Werror
  "${CMAKE_CURRENT_SOURCE_DIR}/queued.cpp" -o queued)
set(builds symm.ahead_of_time.np1.one symm.queued.build)

add_case(building building.py PES 1 LAUNCHER none)
add_case(starts starts.py PES 2 ROUTES one LAUNCHER torchrun)

set(passes MATCH "^[0-9]+ cases passed$" REJECT "^symheap:")
add_case(gloo cases.py ARGS cpu gloo PES 4 LAUNCHER torchrun ${passes})
add_case(symheap cases.py ARGS cpu symheap PES 3 ROUTES one two ${passes})

add_custom_target(queued)
set_target_properties(queued PROPERTIES SYMHEAP_FILE "${CMAKE_CURRENT_BINARY_DIR}/queued")
symheap_add_test(symm.queued PROGRAM queued PES 3 MATCH "^PE 0: 0 faults$")

set(hangs PES 2 ROUTES each STATUS nonzero MATCH "PE 1: symm_mem.barrier at .*hang.py:16 waits")
add_case(hang hang.py ARGS wait_signal ${hangs} "^symheap: deadlock"
  "PE 0: symm_mem.wait_signal.src_rank=1. at .*hang.py:18 waits")
add_case(hang_with_timeout hang.py ARGS timed ${hangs}
  "PE 0: symm_mem.wait_signal.src_rank=1. at .*hang.py:20 polls" ENV SYMHEAP_TIMEOUT=3)
add_case(hang_in_rendezvous hang.py ARGS rendezvous ${hangs} "^symheap: deadlock"
  "PE 0: symm_mem.rendezvous at .*hang.py:22 waits")

set(example ../../../examples/torch_moe/main.py ARGS --tokens 8 300 --rounds 1 LAUNCHER torchrun
  REJECT "^symheap:" MATCH "^ +300 layer ")
add_case(moe ${example} "through shared memory: correct$" PES 1 2 ROUTES one)
add_case(moe ${example} "through the network: correct$" PES 3 ROUTES two each)

add_case(manual ../../install/follow.py PES 1 LAUNCHER none
  ARGS "${CMAKE_CURRENT_SOURCE_DIR}/../../../docs/symmetric-memory.md" --only "A first program"
  ENV "PATH=${torch_bin}:$ENV{PATH}")

get_directory_property(jobs TESTS)
list(REMOVE_ITEM jobs ${builds})
set_tests_properties(${builds} PROPERTIES FIXTURES_SETUP symm TIMEOUT 330)
set_tests_properties(${jobs} PROPERTIES FIXTURES_REQUIRED symm)
