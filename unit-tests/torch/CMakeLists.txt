# The tests that need PyTorch. They are a project of their own, which `make torch` configures.
cmake_minimum_required(VERSION 3.20)
project(symheap-torch-tests LANGUAGES NONE)
enable_testing()
include(../../cmake/jobs.cmake)

set(SYMHEAP_PREFIX "${SYMHEAP_BUILD}/prefix")
set(SYMHEAP_LAUNCHER_torchrun "${SYMHEAP_TORCH}" -m torch.distributed.run --standalone
    --local-addr 127.0.0.1 --no-python --nproc-per-node)
add_custom_target(python)
set_target_properties(python PROPERTIES SYMHEAP_FILE "${SYMHEAP_TORCH}")

# The wheel's entry point, as pip would install it.
file(STRINGS ../../pyproject.toml entry REGEX "_symheap_torch:")
string(REPLACE "\"" "" entry "${entry}")
set(site "${CMAKE_BINARY_DIR}/site")
file(WRITE "${site}/symheap-0.dist-info/entry_points.txt" "[torch.backends]\n${entry}\n")

# symheap_add_torch_test(<name> <script> [ARGS <argument>...] <any option of symheap_add_test>...)
function(symheap_add_torch_test name script)
  symheap_add_test(${name} PROGRAM python ARGS "${CMAKE_CURRENT_SOURCE_DIR}/${script}"
    ENV "PYTHONPATH=${SYMHEAP_BUILD}/python:${site}" PYTHONDONTWRITEBYTECODE=1 OMP_NUM_THREADS=1
        GLOO_SOCKET_IFNAME=lo
    ${ARGN})
endfunction()

symheap_add_torch_test(calls calls.py PES 4 ROUTES one each LAUNCHER torchrun)
symheap_add_torch_test(calls calls.py PES 1 3 ROUTES two)
symheap_add_torch_test(training training.py PES 2 ROUTES one LAUNCHER torchrun)
symheap_add_torch_test(training training.py PES 3 ROUTES two)
symheap_add_torch_test(entry_point scenes.py ARGS entry_point PES 2 ROUTES one LAUNCHER torchrun)
set(children PES 1 LAUNCHER none MATCH "^fork gave 0 0" "^forkserver gave 0 0" "^fork gave [1-9][0-9]* 3"
  "^symheap: PE 1 ended .*it crashed")
symheap_add_torch_test(children children.py ${children})
add_custom_target(installed)
set_target_properties(installed PROPERTIES SYMHEAP_FILE "${CMAKE_CURRENT_SOURCE_DIR}/installed.sh")
symheap_add_test(installed PROGRAM installed ${children} "^the entry point is .*/venv/.*/site-packages/"
  ARGS "${SYMHEAP_TORCH}" "${SYMHEAP_BUILD}/wheel" "${CMAKE_CURRENT_SOURCE_DIR}/children.py")
symheap_add_torch_test(recovery scenes.py ARGS recovery PES 2 ROUTES one each)
symheap_add_torch_test(tensors ../python/tensors.py PES 3 ROUTES two MATCH passed)
cmake_path(GET SYMHEAP_TORCH PARENT_PATH torch_bin)
symheap_add_torch_test(manual ../install/follow.py PES 1 LAUNCHER none
  ARGS "${CMAKE_CURRENT_SOURCE_DIR}/../../docs/pytorch.md" --only "A first program"
  ENV "PATH=${torch_bin}:$ENV{PATH}")
symheap_add_torch_test(benchmark ../../perf-tests/torch_bench.py ARGS --check PES 2 ROUTES one each
  MATCH "all_to_all_1MiB")

# Each scene ends its job with a report.
function(add_scene scene)
  symheap_add_torch_test(${scene} scenes.py ARGS ${scene} STATUS nonzero TIMEOUT 60 ${ARGN})
endfunction()

add_scene(other_call PES 3 ROUTES two LAUNCHER torchrun MATCH
  "PE 0 caught: PE 0: all_reduce: mismatch: this PE is in all_reduce of 8 bytes .SUM of float32., and PE 2 is in broadcast of 8 bytes .float32. with PE 1 as its root"
  "PE 2 caught: PE 2: broadcast: mismatch: this PE is in broadcast .* and PE [01] is in all_reduce")
add_scene(other_type PES 2 ROUTES one MATCH "PE 0 caught: .*SUM of float32.*SUM of int32")
add_scene(other_scaling PES 2 ROUTES one MATCH "PE 0 caught: .*AVG of" "PE 1 caught: .*PREMUL_SUM of")
add_scene(other_size PES 2 ROUTES each MATCH "PE 1 caught: .*of 800000 bytes.*of 400000 bytes")
add_scene(other_split PES 2 ROUTES one MATCH
  "PE 1 caught: .*PE 0 sends 4 bytes to PE 1, which expects 8")
add_scene(other_group PES 2 ROUTES one MATCH "mismatch: PE . is in barrier.* on another team")
add_scene(missing_rank PES 3 ROUTES two LAUNCHER torchrun MATCH "deadlock: every PE is blocked"
  "PEs 0-1: +all_reduce at .*scenes.py:[0-9]+ is in all_reduce of 8 bytes .*which lacks PE 2"
  "PE 2: +recv at .*scenes.py:[0-9]+ is in recv of 8 bytes with tag 7, and waits for PE 0")
add_scene(missing_gradient PES 2 ROUTES one ENV OMP_NUM_THREADS=2 MATCH "deadlock|mismatch"
  "PE 0: +all_reduce at .*scenes.py:[0-9]+ is in all_reduce .*which lacks PE 1")
add_scene(missing_future PES 2 ROUTES each MATCH "deadlock: every PE is blocked"
  "PE 0: +async work at .*scenes.py:[0-9]+ is in recv")
add_scene(failing_exit PES 2 ROUTES one STATUS 3)
add_scene(early_exit PES 2 ROUTES one MATCH "PE 1 exited with status 0"
  "PE 0: +barrier at .*scenes.py:[0-9]+ .*lacks PE 1")

add_subdirectory(symmetric_memory)
