# OpenSHMEM 1.6, family by family. At 5 and 7 PEs the nodes are uneven, or no power of two.

symheap_add_program(standard_support PLATFORM c SHARED SOURCES ../harness.c support.c model.c
  FLAGS -g -pthread)

# add_program(<name> <option of symheap_add_program>...), for the program standard_<name>.
function(add_program name)
  symheap_add_program(standard_${name} PLATFORM c LIBRARIES standard_support FLAGS -g ${ARGN})
endfunction()

# add_case(<program>[.<variant>] <option of symheap_add_test>...). The library must say nothing
# but what WARNS matches.
function(add_case name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" WARNS "")
  _symheap_default(arg_WARNS "$")
  string(REGEX REPLACE "\\..*" "" program ${name})
  symheap_add_test(standard.${name} PROGRAM standard_${program} ${arg_UNPARSED_ARGUMENTS}
    MATCH "^passed$" REJECT "^symheap:(?!${arg_WARNS})")
endfunction()

foreach(program allowed collectives contexts deprecated life old_names refusals strided teams waiting)
  add_program(${program} SOURCES ${program}.c)
endforeach()

add_case(allowed PES 1 3)
add_case(strided PES 1 3)
add_case(waiting PES 1 5 MORE_PES 2)
add_case(deprecated PES 1 5)
add_case(deprecated.threaded ARGS threaded PES 1 5)
add_program(old_names_cxx PLATFORM cxx SOURCES old_names.c)
foreach(program old_names old_names_cxx)
  add_case(${program} PES 3 ROUTES two)
  symheap_add_test(standard.${program}.globalexit PROGRAM standard_${program} ARGS 7 PES 2 ROUTES one
    STATUS 7 REJECT "^symheap:" "^passed$")
endforeach()
add_case(collectives ARGS 4096 PES 1 2 5 MORE_PES 7 LIBFABRIC2)
# A team of more than 32 on one node synchronizes through a leader.
add_case(collectives ARGS 256 PES 40 ROUTES one)
add_case(contexts PES 1 3 LIBFABRIC2 WARNS " PE 0: shmem_ctx_create: "
  MATCH "^symheap: .* 16384 contexts exist")
add_case(teams PES 1 5 WARNS " PE 0: shmem_team_split_"
  MATCH "^symheap: .*_strided: PE [04] is in 2048 teams"
        "^symheap: .*start 0, stride 1 and size 77")

# Optimising these long lists of calls would only slow the build. The models' arithmetic wraps.
set(typed FLAGS -O0 -g0 -fwrapv
  SOURCES typed_main.c typed_rma.c typed_atomics.c typed_waits.c typed_collectives.c)
add_program(typed ${typed})
add_program(generic ${typed} FLAGS -DGENERIC)
add_program(overloaded ${typed} FLAGS -DGENERIC PLATFORM cxx)
add_case(typed PES 1 3)
add_case(generic PES 3 ROUTES two)
add_case(overloaded PES 3 ROUTES two)

foreach(sign signed unsigned)
  add_program(${sign}_char SOURCES platform_types.c FLAGS -f${sign}-char)
endforeach()
add_case(signed_char PES 3 ROUTES one)
add_case(unsigned_char PES 3 ROUTES two)

add_program(pie SOURCES memory.c FLAGS -fPIE LINK -pie)
add_program(fixed SOURCES memory.c FLAGS -fno-PIE LINK -no-pie)
set(no_memory WARNS " PE 0: shmem_(m|re)alloc: cannot allocate"
  MATCH "^symheap: .*shmem_malloc: .* 70368744177664 bytes.* are free.*SHMEM_SYMMETRIC_SIZE")
add_case(pie ARGS pie PES 1 3 ${no_memory})
add_case(fixed ARGS fixed PES 3 ROUTES one two ${no_memory})
# This model puts large constants between the large variables.
add_program(medium SOURCES memory.c FLAGS -mcmodel=medium)
add_case(medium ARGS pie PES 3 ROUTES two ${no_memory})
# The setting is only a minimum, in each of the specification's spellings.
foreach(size .5m 3.1M 20kk)
  add_case(fixed.heap_${size} ARGS fixed PES 1 ENV SHMEM_SYMMETRIC_SIZE=${size} ${no_memory})
endforeach()

set(bad_level WARNS " PE .: shmem_init_thread: 77 is not a thread level")
add_case(life.cycles ARGS cycles PES 1 3 ROUTES one two LIBFABRIC2 ${bad_level})
add_case(life.cycles.hydra ARGS cycles PES 3 ROUTES one LAUNCHER hydra ${bad_level})
add_case(life.cycles.alone ARGS cycles PES 1 LAUNCHER none ${bad_level})
add_case(life.start_pes ARGS start_pes PES 1 3 ROUTES one two ENV SYMHEAP_STATS=1
  MATCH "^symheap stats: pe=0 ")
add_case(life.answered ARGS answered PES 3)
foreach(ending atexit_before_init atexit_after_init communicate_at_exit no_finalize without_stdin)
  add_case(life.${ending} ARGS ${ending} PES 1 3 ROUTES one two)
endforeach()
symheap_add_test(standard.life.no_finalize.6 PROGRAM standard_life ARGS no_finalize 6 PES 1 3
  STATUS 6 MATCH "^passed$" REJECT "failed in")
symheap_add_test(standard.life.global_exit PROGRAM standard_life ARGS global_exit 0 PES 4
  MATCH "^PE 0 was flushed$" "^PE 1 was flushed$" "^PE 2 was flushed$" "^PE 3 was flushed$"
  REJECT "^symheap:" "failed in")

symheap_add_program(standard_old_style PLATFORM cxx SOURCES old_style.cpp)
symheap_add_test(standard.old_style PROGRAM standard_old_style PES 2 REJECT "^symheap:"
  MATCH "^PE 0 has .4,8.$" "^PE 1 has .4,8.$" "^freed$")
symheap_add_program(standard_slow_reader PLATFORM c SOURCES slow_reader.c)
get_target_property(slow_reader standard_slow_reader SYMHEAP_FILE)
add_test(NAME standard.slow_reader COMMAND sh -c "timeout 50 \"$0\" -np 2 \"$1\" | (sleep 2 && wc -l)"
  "${SYMHEAP_PREFIX}/bin/oshrun" "${slow_reader}")
set_tests_properties(standard.slow_reader PROPERTIES PASS_REGULAR_EXPRESSION "^500000\n" TIMEOUT 60)

function(add_early_exit wait exit_status job_status)
  symheap_add_failure_test(standard.life.leaves.${wait}.${exit_status} PROGRAM standard_life
    ARGS ${wait} ${exit_status} STATUS ${job_status} PES 3 TIMEOUT 30 ${ARGN} REJECT "failed in"
    MATCH "^symheap: PE 2 exited with status ${exit_status} without shmem_finalize")
endfunction()
add_early_exit(barrier 0 1 MATCH "PEs 0-1: shmem_barrier_all .*lacks PE 2")
add_early_exit(wait 0 1 ROUTES two MATCH "PEs 0-1: shmem_long_wait_until ")
add_early_exit(lock 0 1 ROUTES one MATCH "PEs 0-1: shmem_set_lock .*PE 2 holds")
add_early_exit(barrier 6 6 ROUTES two)

# A tool is linked into the program, or preloaded.
add_program(linked_tool SOURCES profiled.c profiler.c)
add_program(preloaded_tool SOURCES profiled.c)
symheap_add_program(standard_profiler PLATFORM c SHARED SOURCES profiler.c)
get_target_property(profiler standard_profiler SYMHEAP_FILE)
set(counts MATCH "^PE 0: puts=2 barriers=1 quiets=0 level=2$")
add_case(linked_tool PES 2 ${counts})
add_case(preloaded_tool PES 1 LAUNCHER none ENV "LD_PRELOAD=${profiler}" ${counts})

add_test(NAME standard.exports
  COMMAND "${Python3_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/exports.py" "${SYMHEAP_PREFIX}")
set_tests_properties(standard.exports PROPERTIES TIMEOUT 60)

add_script_test(standard.unprefixed -- "${CMAKE_CURRENT_SOURCE_DIR}/unprefixed.sh" "${SYMHEAP_PREFIX}")

include(headers.cmake)
include(refusals.cmake)
