# The progress policy and its settings.

symheap_add_program(proxy_thread PLATFORM cxx SOURCES proxy_thread.cpp harness.c FLAGS -g -pthread)
# For the cases in which the program or the library places the threads.
set(unbound SYMHEAP_BIND_TO=none)
set(apart PROGRAM proxy_thread PES 2 ROUTES each TIMEOUT 60)

add_passing_test(proxy.bound ${apart} ENV ${unbound} BIND_PES=1
  ARGS never_yields idles is_not_woken_by_a_waiters_replies stands_in_for_a_stuck_waiter
       moves_nothing never_yields_for_a_lock LIBFABRIC2)
add_passing_test(proxy.unbound ${apart} ENV ${unbound} ARGS follows_its_host_until_kernels_attach)
add_passing_test(proxy.free_core PROGRAM proxy_thread PES 1 TIMEOUT 60 ARGS idles watches_idle_rings)
add_passing_test(proxy.moves PROGRAM proxy_thread PES 2 ROUTES one TIMEOUT 60 ENV ${unbound} SLOW_YIELDS=1
  ARGS moves_a_waiter)
add_passing_test(proxy.stays ${apart} ENV ${unbound} SLOW_YIELDS=1 "SYMHEAP_MOVE_THREADS= Off"
  ARGS moves_nothing)
symheap_add_test(proxy.poll ${apart} ENV ${unbound} "SYMHEAP_PROGRESS=POLL " BIND_PES=1
  ARGS use_a_ring never_sleeps
  MATCH "^passed$" "^symheap: PE 0: SYMHEAP_PROGRESS=poll needs a core" REJECT "^symheap:(?! PE 0: SYMHEAP_PROGRESS)")
add_passing_test(proxy.sleep ${apart} ENV "SYMHEAP_PROGRESS= Sleep" ARGS use_a_ring never_yields)
add_passing_test(proxy.named_cores PROGRAM proxy_thread PES 2 ROUTES one ENV ${unbound} NAME_CORES=1
  ARGS is_on_its_named_core)

function(add_refused_proxy_setting name setting message)
  symheap_add_failure_test(bad_setting.${name} PROGRAM footprint PES 2 ROUTES one ENV "${setting}"
    STATUS 1 MATCH "^symheap:" "^symheap: PE [01]: shmem_init: ${message}" REJECT "^case ")
endfunction()

add_refused_proxy_setting(progress SYMHEAP_PROGRESS=spin "SYMHEAP_PROGRESS=.spin.*\\x3b .*auto, poll or sleep")
add_refused_proxy_setting(cores SYMHEAP_PROXY_CORES=3-1 "SYMHEAP_PROXY_CORES=.3-1.*\\x3b .*taskset")
add_refused_proxy_setting(absent_core SYMHEAP_PROXY_CORES=1023 ".*core 1023.*\\x3b choose among [0-9]")
