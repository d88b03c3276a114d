# Collective calls that differ in one argument, and kernels that only poll.
symheap_add_program(mismatch-calls PLATFORM c SOURCES calls.c)
symheap_add_program(mismatch-broadcasts PLATFORM c SOURCES broadcasts.c)
symheap_add_program(claimed-exit PLATFORM c SOURCES claimed_exit.c)
symheap_add_program(mismatch-kernels PLATFORM cxx SOURCES kernels.cpp FLAGS -pthread)
symheap_add_program(kernel-polls PLATFORM cxx SOURCES polls.cpp ../harness.c FLAGS -g -pthread)

# Any PE may be the one to notice, so the sides come in either order.
function(add_mismatch program case one other)
  cmake_parse_arguments(PARSE_ARGV 4 arg "" "" "PES;ROUTES;ENV")
  _symheap_default(arg_PES 3)
  _symheap_default(arg_ROUTES one)
  symheap_add_failure_test(mismatch-${program}-${case} PROGRAM mismatch-${program} ARGS ${case}
    PES ${arg_PES} ROUTES ${arg_ROUTES} ENV ${arg_ENV} STATUS 1 TIMEOUT 60
    MATCH "^symheap: PE .*: mismatch: (?=.*${one})(?=.*${other})" REJECT "^returned")
endfunction()

add_mismatch(calls size "of 100 bytes" "of 7137 bytes" PES 2 ROUTES one each)
add_mismatch(calls huge_size "of 100 bytes" "of 1125899906842724 bytes")
add_mismatch(calls alignment "aligned to 2.6" "aligned to 2.7")
add_mismatch(calls reallocated "a realloc of the block at offset 0x0" "at offset 0x40")
add_mismatch(calls free_or_realloc "a free of" "a realloc of")
add_mismatch(calls refused_split "start 0, stride 1 and size 3" "whose arguments make no team")
add_mismatch(calls xrange "xrange 1\\b" "xrange 262145")
add_mismatch(calls stride "an alltoall of 32 bytes(?! .8)" "8-byte elements, dst 2, sst 1")

add_mismatch(calls set_count "of 8 bytes" "of 16 bytes" PES 5 ROUTES one two)
add_mismatch(calls set_root "from root 0" "from root 1")
add_mismatch(calls set_stride "dst 2, sst 1" "dst 2, sst 2")
add_mismatch(calls set_dest "a collect with its dest at byte" "of static data")
add_mismatch(calls set_operation "sum of" "max of" PES 6)
add_mismatch(calls set_members "start 0, logPE_stride 0 and size 3" "start 1, .* size 2")

# PEs that all take themselves for the root hear nothing in the call. Those that all take another
# for it send nothing but a probe.
foreach(then barrier compute exit global_exit)
  symheap_add_failure_test(mismatch-broadcasts-${then} PROGRAM mismatch-broadcasts ARGS own ${then}
    PES 2 ROUTES each STATUS 1 TIMEOUT 60
    MATCH "^symheap: PE .*: mismatch in an earlier call: (?=.*from root 0)(?=.*from root 1)")
endforeach()
symheap_add_failure_test(mismatch-broadcasts-probe PROGRAM mismatch-broadcasts ARGS next exit
  PES 3 ROUTES each STATUS 1 TIMEOUT 60
  MATCH "^symheap: PE .: shmem_long_broadcast: mismatch: this PE is in a broadcast .* from root")
symheap_add_test(claimed-exit PES 2 ROUTES each REJECT "^symheap:")

add_mismatch(kernels huge_size "of 1000 bytes" "of 4294968297 bytes" PES 2
             ENV SHMEM_SYMMETRIC_SIZE=5G)
add_mismatch(kernels dest "dest at byte 32768 of the symmetric heap" "dest at byte 32776"
             ROUTES one each)
add_mismatch(kernels source "source at byte 0 " "source at byte 8 " PES 4)
add_mismatch(kernels collect "dest at byte 32768" "dest at byte 32776")
add_mismatch(kernels stride "dst 2, sst 1" "dst 3, sst 1")
add_mismatch(kernels sign "8-byte signed integers" "8-byte unsigned integers")

# On `each` the polls and the puts toward other PEs go by ring.
symheap_add_failure_test(kernel-polls-stuck PROGRAM kernel-polls ARGS stuck PES 5 ROUTES one each
  ENV SYMHEAP_TIMEOUT=4 STATUS 1 TIMEOUT 60
  MATCH "which is SYMHEAP_TIMEOUT"
        "PE 0: symheap::test in a kernel .* flag to be == 1, and sees 0"
        "PE 1: symheap::g in a kernel .* flag on PE 2, which stays 0"
        "PE 2: symheap::signal_fetch in a kernel .* arrived, which stays 0"
        "PE 3: symheap::atomic_compare_swap in a kernel .* turnstile, which stays 1"
        "PE 4: symheap::test_all in a kernel .* byte 16 of flags")
symheap_add_failure_test(kernel-group-incomplete PROGRAM kernel-polls ARGS incomplete PES 1
  ENV SYMHEAP_TIMEOUT=0.5 STATUS 1 TIMEOUT 60
  MATCH "PE 0: symheap::quiet in a kernel waits for the rest of its group of 2 threads")
symheap_add_test(kernel-polls-working PROGRAM kernel-polls ARGS working PES 6 ROUTES one each
  ENV SYMHEAP_TIMEOUT=2.5 TIMEOUT 60 MATCH "^passed$" REJECT "^symheap:")
