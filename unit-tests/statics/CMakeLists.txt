# Static data: its move at init, forks, jobs of two executables; and threads with small stacks.

set(passes MATCH "^passed$" REJECT "^symheap:" TIMEOUT 60)
set(archive "${SYMHEAP_PREFIX}/lib/libsymheap.a")

# add_variant(<name> <source> <symheap_add_program's option>...)
function(add_variant name)
  symheap_add_program(statics.${name} PLATFORM c SOURCES ${ARGN})
endfunction()

# Threads that are at work during init. Without ptrace, as in a container, unless one needs it.
add_variant(threads threads.c)
add_variant(threads.dlopen threads.c FLAGS -DLOADED -Wl,--as-needed)
add_variant(threads.archive threads.c LINK "${archive}" -Wl,--as-needed DEPENDS "${archive}")
add_variant(threads.static threads.c LINK -static DEPENDS "${archive}")
add_variant(threads.asan threads.c FLAGS -fsanitize=address)
add_variant(threads.tsan threads.c FLAGS -fsanitize=thread)
symheap_add_test(statics.threads ARGS no_ptrace PES 2 ${passes})
foreach(variant dlopen archive static asan tsan)
  symheap_add_test(statics.threads.${variant} ARGS no_ptrace PES 1 ${passes}
                   ENV ASAN_OPTIONS=detect_leaks=0 TSAN_OPTIONS=report_bugs=0)
endforeach()
set(threads PROGRAM statics.threads PES 1)
symheap_add_test(statics.threads.alarms ${threads} ARGS alarms ${passes})
symheap_add_test(statics.threads.deaf ${threads} ARGS deaf ${passes})
symheap_add_test(statics.threads.deaf_asleep ${threads} ARGS deaf_asleep no_ptrace ${passes})
symheap_add_failure_test(statics.threads.deaf_refused ${threads} ARGS deaf no_ptrace TIMEOUT 60
  MATCH "^symheap: PE 0: shmem_init: cannot hold thread [0-9]+ .*ptrace is refused")

# fork, system and popen. `unwrapped` hides its -static from oshcc, and so is linked as `cc` would.
file(CONFIGURE OUTPUT static CONTENT -static)
set(processes processes.c ../harness.c)
set(statically DEPENDS "${archive}")
add_variant(processes ${processes})
add_variant(processes.static ${processes} LINK -static ${statically})
add_variant(processes.static_pie ${processes} FLAGS -fPIE LINK -static-pie ${statically})
add_variant(processes.unwrapped ${processes} LINK "@${CMAKE_CURRENT_BINARY_DIR}/static" ${statically})
foreach(variant processes processes.static processes.static_pie)
  symheap_add_test(statics.${variant} PES 2 ROUTES one ${passes})
endforeach()
symheap_add_failure_test(statics.processes.unwrapped PES 1 TIMEOUT 60
  MATCH "^symheap: PE 0: fork: libc is linked statically.*link with oshcc")

# What a child finds, and what its parent keeps.
add_variant(forks forks.c)
add_variant(forks.dlopen forks.c FLAGS -DLOADED -Wl,--as-needed)
add_variant(forks.archive forks.c LINK "${archive}" -Wl,--as-needed ${statically})
add_variant(forks.static forks.c LINK -static ${statically})
add_variant(forks.static_pie forks.c FLAGS -fPIE LINK -static-pie ${statically})
function(add_fork_tests case)
  foreach(variant ${ARGN})
    symheap_add_test(statics.${variant}.${case} PROGRAM statics.${variant} ARGS ${case} PES 1 ${passes})
  endforeach()
endfunction()
add_fork_tests(moment forks forks.archive forks.static)
add_fork_tests(stacks forks.static forks.static_pie)
add_fork_tests(handlers forks forks.dlopen forks.archive forks.static)
add_fork_tests(guards forks forks.static)

# Long system calls go on across init and forks. A buffer that io_uring has pinned cannot move.
add_variant(transfers transfers.c)
set(transfers PROGRAM statics.transfers PES 1)
symheap_add_test(statics.transfers ${transfers} ${passes})
symheap_add_test(statics.transfers.ring_on_heap ${transfers} ARGS ring_on_heap ${passes})
symheap_add_failure_test(statics.transfers.ring_on_static ${transfers} ARGS ring_on_static TIMEOUT 60
  MATCH "^symheap: PE 0: shmem_init: the static buffer at 0x.* is registered with io_uring")
set_tests_properties(statics.transfers.ring_on_heap.np1.one statics.transfers.ring_on_static.np1.one
                     PROPERTIES SKIP_REGULAR_EXPRESSION "skipped: io_uring")

# Two executables. `bare` ones have no build id, and `rebuilt` has another for the same contents.
function(add_program name first)
  symheap_add_program(statics.${name} PLATFORM cxx SOURCES programs.cpp ../harness.c
                      FLAGS -O0 -DFIRST=${first} LINK ${ARGN})
endfunction()
add_program(first 1 -Wl,--build-id=sha1)
add_program(second 2 -Wl,--build-id=sha1)
add_program(rebuilt 1 -Wl,--build-id=0x0123456789012345678901234567890123456789)
add_program(bare 1 -Wl,--build-id=none)
add_program(bare_stripped 1 -Wl,--build-id=none -s)
add_program(bare_second 2 -Wl,--build-id=none)

# add_pair_test(<name> <program> <the last PE's program> <case> <symheap_add_test's option>...)
function(add_pair_test name program last case)
  get_target_property(last statics.${last} SYMHEAP_FILE)
  set(SYMHEAP_LAUNCHER_pair "${CMAKE_CURRENT_SOURCE_DIR}/launch.sh" "${SYMHEAP_PREFIX}/bin/oshrun" "${last}")
  symheap_add_test(statics.${name} PROGRAM statics.${program} LAUNCHER pair ARGS ${case} PES 3 ${ARGN})
endfunction()

add_pair_test(programs.apart first second apart ROUTES one two ${passes})
add_pair_test(programs.apart.bare bare bare_second apart ROUTES one ${passes})
add_pair_test(programs.same.rebuilt first rebuilt same ROUTES one ${passes})
add_pair_test(programs.same.stripped bare bare_stripped same ROUTES two ${passes})

# Each is tried on a neighbour, and a few on another node too. FULL=1 tries all there.
function(add_refusal case routine)
  set(routes one ${ARGN})
  if(SYMHEAP_FULL)
    set(routes one two)
  endif()
  add_pair_test(programs.${case} first second ${case} ROUTES ${routes} STATUS 1 TIMEOUT 60 REJECT "^passed"
    MATCH "^symheap: PE .: ${routine}: address 0x.* is static data, and PE . runs a different executable")
endfunction()
add_refusal(put shmem_long_p two)
add_refusal(iget shmem_long_iget)
add_refusal(constant shmem_long_g two)
add_refusal(atomic shmem_long_atomic_inc)
add_refusal(signal shmem_long_put_signal)
add_refusal(trigger shmemx_uint64_atomic_add_when)
add_refusal(lock shmem_test_lock)
add_refusal(reduce shmem_long_sum_reduce)
add_refusal(broadcast shmem_long_broadcast)
add_refusal(psync shmem_barrier)
add_refusal(kernel_put "a kernel's call" two)
add_refusal(kernel_atomic "a kernel's call")
add_refusal(kernel_signal "a kernel's call")
add_refusal(kernel_reduce "a kernel's call" two)
add_refusal(kernel_broadcast "a kernel's call" two)
add_refusal(kernel_fcollect "a kernel's call" two)

# A thread with 16 KiB of stack.
add_variant(small_stack small_stack.c ../harness.c FLAGS -g)
set(small PROGRAM statics.small_stack PES 3 TIMEOUT 60)
set(warns MATCH "^passed$" "cancelled 1 trigger .* counter >= 1")
symheap_add_test(statics.small_stack ${small} ROUTES one two LIBFABRIC2 ${warns})
symheap_add_test(statics.small_stack.static ${small} ARGS static ROUTES one STATUS 1
                 MATCH "^case forks" "^symheap: PE .: fork: this thread's stack is static data")
set(small ${small} ROUTES two)
symheap_add_test(statics.small_stack.exit ${small} ARGS exit)
symheap_add_test(statics.small_stack.global_exit ${small} ARGS global_exit STATUS 7)
symheap_add_test(statics.small_stack.bad_pe ${small} ARGS bad_pe STATUS 1 MATCH "PE 3 is out of range")
symheap_add_test(statics.small_stack.mismatch ${small} ARGS mismatch STATUS 1 MATCH "^symheap:.*mismatch")
symheap_add_test(statics.small_stack.deadlock ${small} ARGS deadlock STATUS 1
                 MATCH "^symheap: deadlock" "small_stack.c:[0-9]+")
