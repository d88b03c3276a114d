# The functions that register multi-PE tests with ctest. run_job.py runs and checks each job.

find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)
# Use the real interpreter: a version manager's shim takes longer to start than most jobs take to run.
execute_process(COMMAND "${Python3_EXECUTABLE}" -c "import sys; print(sys.executable, end='')"
                OUTPUT_VARIABLE Python3_EXECUTABLE COMMAND_ERROR_IS_FATAL ANY)
find_program(SYMHEAP_HYDRA mpiexec.hydra)

# symheap_add_test(<name> [PROGRAM <program>] PES <n>... [ROUTES one|two|each...]
#                  [ARGS <argument>...] [ENV <NAME=value>...] [MATCH <regex>...]
#                  [REJECT <regex>...] [STATUS <n>|nonzero] [TIMEOUT <seconds>]
#                  [LAUNCHER oshrun|hydra|none] [LIBFABRIC2] [MORE_PES <n>...] [FULL])
#
# Registers the test <name>.np<n>.<route> for each PE count and each route (by default all):
# `one` node, `two` nodes, or a node for `each` PE. Routes that coincide run once. The program
# finds its layout in TEST_PES and TEST_PES_PER_NODE: PEs a and b share a node when
# a / TEST_PES_PER_NODE == b / TEST_PES_PER_NODE.
#
# A test passes when the job exits with STATUS (0) within TIMEOUT (120) and leaves no process.
#
#   PROGRAM     comes from symheap_add_program; by default it is <name>.
#   ENV         adds to the environment, last, so it can override the route's.
#   MATCH       each must match exactly one line of stdout and stderr (Python's syntax; CMake
#               splits at a semicolon, so write a dot for one).
#   REJECT      each must match no line.
#   LAUNCHER    may also be any <name> whose command is in SYMHEAP_LAUNCHER_<name>.
#   LIBFABRIC2  also runs the last PE count's last route on libfabric 2.x, as <test>.libfabric2,
#               with the library's folder in TEST_LIBFABRIC.
#   MORE_PES    are further PE counts, for `make test FULL=1`.
#   FULL        runs the test only under `make test FULL=1`.
function(symheap_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "LIBFABRIC2;FULL" "PROGRAM;STATUS;TIMEOUT;LAUNCHER"
                        "PES;MORE_PES;ROUTES;ARGS;ENV;MATCH;REJECT")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_PES)
    message(FATAL_ERROR "symheap_add_test(${name}): bad arguments: ${ARGN}")
  endif()
  if(SYMHEAP_FULL)
    list(APPEND arg_PES ${arg_MORE_PES})
  elseif(arg_FULL)
    return()
  endif()
  _symheap_default(arg_PROGRAM ${name})
  _symheap_default(arg_ROUTES one two each)
  _symheap_default(arg_STATUS 0)
  _symheap_default(arg_TIMEOUT 120)
  _symheap_default(arg_LAUNCHER oshrun)
  if(SYMHEAP_EMULATOR)
    math(EXPR arg_TIMEOUT "${arg_TIMEOUT} * 4")
  endif()

  foreach(pes IN LISTS arg_PES)
    set(seen "")
    foreach(route IN LISTS arg_ROUTES)
      if(route STREQUAL "one")
        set(per_node ${pes})
      elseif(route STREQUAL "two")
        math(EXPR per_node "(${pes} + 1) / 2")
      elseif(route STREQUAL "each")
        set(per_node 1)
      else()
        message(FATAL_ERROR "symheap_add_test(${name}): unknown route '${route}'")
      endif()
      if(NOT per_node IN_LIST seen)
        list(APPEND seen ${per_node})
        set(test ${name}.np${pes}.${route})
        set(layout TEST_PES=${pes} TEST_PES_PER_NODE=${per_node})
        if(per_node LESS pes)
          list(APPEND layout SYMHEAP_PES_PER_NODE=${per_node})
        endif()
        _symheap_add_job(${test} ${pes} ${layout})
      endif()
    endforeach()
  endforeach()

  if(arg_LIBFABRIC2 AND SYMHEAP_LIBFABRIC2)
    list(GET arg_PES -1 pes)
    _symheap_add_job(${test}.libfabric2 ${pes} ${layout}
      "LD_LIBRARY_PATH=${SYMHEAP_LIBFABRIC2}/lib" "TEST_LIBFABRIC=${SYMHEAP_LIBFABRIC2}/lib")
  elseif(arg_LIBFABRIC2)
    symheap_add_skipped_test(${test}.libfabric2 "SYMHEAP_LIBFABRIC2 is not set")
  endif()
endfunction()

# symheap_add_failure_test(<name> PES <n>... MATCH <regex>... [<any option above>...])
#
# As symheap_add_test, but the job must fail: with STATUS if given, and otherwise with any
# status but 0. Running out of time is never the expected failure.
function(symheap_add_failure_test name)
  if(NOT "MATCH" IN_LIST ARGN)
    message(FATAL_ERROR "symheap_add_failure_test(${name}): MATCH must say what the failure is")
  endif()
  symheap_add_test(${name} STATUS nonzero ${ARGN})
endfunction()

# symheap_add_skipped_test(<name> <reason>): a test that ctest lists as skipped.
function(symheap_add_skipped_test name reason)
  add_test(NAME ${name} COMMAND "${CMAKE_COMMAND}" -E echo "skipped: ${reason}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "^skipped")
endfunction()

# symheap_run_early(<test>...): for tests of this folder that compile, or are long. A job whose PEs
# take turns loses a time slice at each turn while a compiler runs, so these go before the jobs.
function(symheap_run_early)
  set_tests_properties(${ARGN} PROPERTIES COST 100)
endfunction()

macro(_symheap_default variable)
  if(NOT DEFINED ${variable})
    set(${variable} ${ARGN})
  endif()
endmacro()

# Registers one job, from the arg_* of symheap_add_test and the environment that follows `pes`.
function(_symheap_add_job test pes)
  get_target_property(program ${arg_PROGRAM} SYMHEAP_FILE)
  if(NOT program)
    symheap_add_skipped_test(${test} "${arg_PROGRAM} was not built")
    return()
  endif()

  if(arg_LAUNCHER STREQUAL "oshrun")
    set(launcher "${SYMHEAP_PREFIX}/bin/oshrun" -np ${pes})
  elseif(arg_LAUNCHER STREQUAL "hydra")
    set(launcher "${SYMHEAP_HYDRA}" -launcher fork -iface lo -np ${pes})
  elseif(arg_LAUNCHER STREQUAL "none")
    set(launcher "")
  elseif(DEFINED SYMHEAP_LAUNCHER_${arg_LAUNCHER})
    set(launcher ${SYMHEAP_LAUNCHER_${arg_LAUNCHER}} ${pes})
  else()
    message(FATAL_ERROR "symheap_add_test(${test}): unknown LAUNCHER '${arg_LAUNCHER}'")
  endif()

  set(environment ${ARGN})
  get_target_property(platform ${arg_PROGRAM} SYMHEAP_PLATFORM)
  if(platform STREQUAL "sycl")
    # The SYCL runtime compiles a kernel when it first runs, so a folder's tests share a cache.
    # Other kernels and PEs wait meanwhile, on a busy machine for minutes. So the watchdog warns
    # only of a wait that takes most of the test's time.
    math(EXPR warn_after "${arg_TIMEOUT} * 9 / 10")
    list(APPEND environment SYCL_CACHE_PERSISTENT=1 "SYCL_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/jit"
         SYMHEAP_WARN_AFTER=${warn_after})
  endif()
  list(APPEND environment ${arg_ENV})
  list(TRANSFORM environment PREPEND --env=)
  list(TRANSFORM arg_MATCH PREPEND --match=)
  list(TRANSFORM arg_REJECT PREPEND --reject=)
  add_test(NAME ${test}
    COMMAND "${Python3_EXECUTABLE}" -IS "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/run_job.py"
            --status=${arg_STATUS} --timeout=${arg_TIMEOUT} ${environment} ${arg_MATCH} ${arg_REJECT}
            -- ${launcher} "${program}" ${arg_ARGS})
  # run_job.py's limit must expire before ctest's, because it also kills what the job leaves behind.
  math(EXPR limit "${arg_TIMEOUT} + 30")
  set_tests_properties(${test} PROPERTIES TIMEOUT ${limit})
endfunction()
