# Spaces, gets that signal, and triggers, on host memory; and Sandia's extensions.

foreach(program spaces triggers refusals sandia)
  symheap_add_program(extensions.${program} PLATFORM c SOURCES ${program}.c ../harness.c FLAGS -g)
endforeach()

symheap_add_test(extensions.spaces PES 1 3 MORE_PES 2 5 LIBFABRIC2 MATCH "^passed$"
  "^symheap: PE 0: shmemx_space_create: .*252.*limit"
  "^symheap: PE 0: shmemx_space_malloc: .*0 of the space's 8 bytes"
  "^symheap: PE 0: shmemx_space_create: .*18446744073709551615 bytes is over the limit of [0-9]+")
set(cycles PROGRAM extensions.spaces PES 2 TIMEOUT 240 MATCH "^passed$")
symheap_add_test(extensions.cycles ${cycles} ARGS 500)
symheap_add_test(extensions.cycles.10000 ${cycles} ARGS 10000 FULL)

set(quietly PROGRAM extensions.triggers MATCH "^passed$" REJECT "^symheap:")
symheap_add_test(extensions.triggers ${quietly} PES 1 2 4 LIBFABRIC2)
symheap_add_test(extensions.race ${quietly} ARGS 1000000 1 PES 2 ROUTES one)
# A round trip here is long, so several races share one.
symheap_add_test(extensions.race ${quietly} ARGS 1000000 32 PES 2 ROUTES each)

symheap_add_test(extensions.sandia PES 1 3 MATCH "^passed$" REJECT "^symheap:")
# Even in a static program, a report names the program's line.
symheap_add_program(extensions.static PLATFORM c SOURCES sandia.c ../harness.c FLAGS -g
                    LINK "${SYMHEAP_PREFIX}/lib/libsymheap.a")
symheap_add_test(extensions.static PES 2 ROUTES one ARGS hang STATUS 1
                 MATCH "^symheap: deadlock" "shmemx_ct_wait at .*sandia.c:[0-9]+")
function(add_bad_heap case message)
  symheap_add_test(extensions.heap.${case} PROGRAM extensions.sandia ARGS ${case} PES 2 ROUTES one
                   STATUS 1 MATCH "^symheap: PE .: shmemx_heap_create: ${message}")
endfunction()
add_bad_heap(device "the memory of device 0 cannot become a heap.*SHMEMX_SPACE_DEVICE")
add_bad_heap(part "the 100 bytes at 0x.* are not whole pages")
add_bad_heap(shared "the 1048576 bytes at 0x.* are not ordinary private memory")
add_bad_heap(symmetric "0x.* is symmetric already")
add_bad_heap(sizes "mismatch: .*524288 bytes")

function(add_refusal case message)
  symheap_add_test(extensions.${case} PROGRAM extensions.refusals ARGS ${case} PES 3 ROUTES one
                   STATUS 1 MATCH "^symheap: ${message}" REJECT "failed in" ${ARGN})
endfunction()

add_refusal(sizes "PE .: shmemx_space_create: mismatch: .*space of 6[45] bytes.*space of 6[45] bytes")
add_refusal(kind "PE .: shmemx_space_create: 7 is not a kind of space")
add_refusal(destroyed "PE 1: shmem_uint64_p: address 0x.* is in a space that has been destroyed")
add_refusal(stale_source "PE 1: shmemx_putmem_signal_when: address 0x.* has been destroyed")
add_refusal(handle "PE 1: shmemx_space_malloc: space 0x.* has been destroyed")
add_refusal(foreign_block "PE 1: shmemx_space_free: 0x.* is not a live block of this space")
add_refusal(outsider "PE 1: shmem_uint64_g: PE 2 is outside the team" ROUTES two)
add_refusal(outsider_signal "PE 1: shmem_putmem_signal: PE 2 is outside the team")
add_refusal(outsider_trigger "PE 1: shmemx_uint64_atomic_add_when: PE 2 is outside the team")
add_refusal(private_counter "PE 1: shmemx_uint64_atomic_add_when: the counter .* is not symmetric")
add_refusal(odd_counter "PE 1: shmemx_uint64_atomic_add_when: the counter .* is misaligned")
add_refusal(private_signal "PE 1: shmemx_getmem_signal_nbi: .* is not symmetric")
add_refusal(deadlock "  PEs 0-2: a trigger waits for counter to be >= 3, and sees 1" MATCH "^symheap: deadlock")

# The job goes on after these.
set(cancelled "cancelled 1 trigger that never fired, waiting for counter >= 3")
add_refusal(in_destroy "PE 1: shmemx_space_destroy: ${cancelled}" STATUS 0)
add_refusal(in_free "PE 1: shmemx_space_free: ${cancelled}" STATUS 0)
add_refusal(in_finalize "PE 1: shmem_finalize: ${cancelled}" STATUS 0)
add_refusal(too_many "PE 1: shmemx_uint64_atomic_add_when: 1048576 triggers .*limit" STATUS 0)
