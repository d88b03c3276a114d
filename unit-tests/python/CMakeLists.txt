# The Python package, with NumPy. tensors.py needs PyTorch, so `make torch` runs it.
set(passes MATCH "^passed$" REJECT "^symheap:")
foreach(script arrays calls)
  symheap_add_python_test(python-${script} SCRIPT ${script}.py PES 3 ROUTES one two ${passes})
  symheap_add_python_test(python-${script}-numpy1 SCRIPT ${script}.py NEEDS SYMHEAP_NUMPY1 PES 1 ${passes})
endforeach()

if(TARGET cuda)
  add_custom_target(python-driver ALL DEPENDS cuda)
  get_target_property(driver cuda SYMHEAP_FILE)
  cmake_path(GET driver PARENT_PATH driver_folder)
  foreach(script arrays calls streams)
    symheap_add_python_test(python-${script}-cuda SCRIPT ${script}.py ARGS cuda PES 3 ROUTES two ${passes}
                            ENV "LD_LIBRARY_PATH=${driver_folder}")
  endforeach()
else()
  symheap_add_skipped_test(python-cuda "SYMHEAP_CUDA is not set")
endif()

# Users' builds of the module allow warnings, and this one does not.
symheap_add_program(python-typed PLATFORM cxx SHARED SOURCES ../../python/src/typed.cpp FLAGS -O0)

symheap_add_program(python-extension PLATFORM c SHARED SOURCES extension.c)
get_target_property(extension python-extension SYMHEAP_FILE)
set(setup SCRIPT setup_calls.py ${passes})
symheap_add_python_test(python-without-launcher LAUNCHER none ${setup} ARGS without_launcher PES 1)
symheap_add_python_test(python-again ${setup} ARGS again PES 2)
symheap_add_python_test(python-with-c ${setup} ARGS with_c PES 2 ROUTES one ENV "TEST_EXTENSION=${extension}")

function(add_scene scene status)
  symheap_add_python_test(python-${scene} STATUS ${status} TIMEOUT 60 SCRIPT scenes.py ARGS ${scene}
                          PES 2 ROUTES each ${ARGN})
endfunction()

# Sets at_<mark> to the place of the line whose comment is that mark.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS scenes.py)
file(READ scenes.py scenes)
foreach(mark allocation wait barrier poll)
  string(REGEX REPLACE "  # ${mark}\n.*|[^\n]" "" newlines "${scenes}")
  string(LENGTH "${newlines}." line)
  set(at_${mark} "at [^ ]*scenes.py:${line}")
endforeach()

set(traceback REJECT "shmem_finalize" MATCH "^symheap: PE 1: uncaught exception" "in fail_on_pe_1$"
              "^KeyError: .the program's own" "^PE 0 has printed")
add_scene(exception 1 ${traceback} "^the exit handler ran")
add_scene(exception_through_finally 1 ${traceback})
add_scene(exception_beside_a_thread 1 ${traceback})
add_scene(deadlock 1 MATCH "^symheap: deadlock"
  "PE 0: symheap.wait_until ${at_wait} waits for .* allocated ${at_allocation} to be == 1"
  "PE 1: symheap.barrier_all ${at_barrier} is in a barrier")
add_scene(deadlock_in_a_thread 1 MATCH "^symheap: deadlock" "PE 0: symheap.wait_until ${at_wait}")
add_scene(finalize_in_a_handler 0 MATCH "^0 a signal handler has called symheap.finalize")
add_scene(finalize_in_an_except 0 REJECT "^symheap:")
add_scene(finalize_at_a_failing_exit 3 MATCH "PE 1 exited with status 3$")
add_scene(poll 1 ENV SYMHEAP_TIMEOUT=2 MATCH "symheap.test ${at_poll} polls for")
add_scene(mismatch 1 MATCH "^symheap.Mismatch: PE 0: symheap.empty: mismatch: .*100 bytes.*200 bytes")
add_scene(caught_mismatch 1 MATCH "^symheap: PE .: exit: the job ends after an earlier mismatch")
add_scene(ctrl_c_in_a_wait 0 MATCH "^the job went on, and the flag is 2" REJECT "^symheap:")
add_scene(ctrl_c_in_a_barrier 1 MATCH "^KeyboardInterrupt was caught"
  "^symheap.Mismatch: PE 0: .*cannot go on after symheap.barrier_all was interrupted")
add_scene(alarm 0 MATCH "^PE 0 was woken" "^PE 1 was woken" REJECT "the job ends")
add_scene(leaving_at_once 0 MATCH "^PE 1 still answers: 0" REJECT "^symheap:")
add_scene(global_exit 7 MATCH "^no newline")

# The stubs say what the native module has.
symheap_add_python_test(python-stubs LAUNCHER none SCRIPT stubs.py NEEDS SYMHEAP_LINTERS PES 1
                        MATCH "^Success")

symheap_add_python_test(python-manual SCRIPT manual.py ARGS "${PROJECT_SOURCE_DIR}/docs/python.md" PES 3
                        ROUTES two MATCH "^PE 2 has the total 6.0$" REJECT "^symheap:")
symheap_add_python_test(python-readme SCRIPT manual.py ARGS "${PROJECT_SOURCE_DIR}/README.md" PES 2
                        ROUTES one MATCH "^PE 0 heard from PE 1$" REJECT "^symheap:")

symheap_add_python_test(python-pytest STATUS 1 SCRIPT under_pytest.py PES 2 ROUTES one
  MATCH "^symheap: PE 1: .*test_fails_on_one_pe failed" "^E .*assert 1 == 0" "^symheap: deadlock")
