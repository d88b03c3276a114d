# Each case of refusals.c ends the job with one line: the PE, the call, the value, a semicolon
# (\x3b) and the remedy. An argument is checked before a route is chosen, so one node will do.

function(add_refusal case call what remedy)
  symheap_add_failure_test(standard.refuses.${case} PROGRAM standard_refusals ARGS ${case} STATUS 1
    PES 2 ROUTES one TIMEOUT 30 ${ARGN} REJECT "failed in"
    MATCH "^symheap:" "^symheap: PE [0-9]+: ${call}: .*${what}.*\\x3b .*${remedy}")
endfunction()

set(address "0x[0-9a-f]+")
set(huge 2305843009213693953)

add_refusal(double_free shmem_free "${address} is not a live block" "only once" ROUTES each)
add_refusal(interior_free shmem_free "${address}8 is not a live block" shmem_malloc)
add_refusal(static_free shmem_free "${address} is not a live block" shmem_malloc)
add_refusal(foreign_realloc shmem_realloc "${address} is not a live block" shmem_malloc)
add_refusal(misaligned_set shmem_int_atomic_set "${address}2 is misaligned" "to 4" ROUTES each)
add_refusal(misaligned_signal shmem_signal_add "${address}4 is misaligned" "to 8")
add_refusal(misaligned_wait shmem_long_test "${address}4 is misaligned" "to 8")
add_refusal(comparison shmem_long_test_any "0 is not a comparison" SHMEM_CMP_)
add_refusal(null_source shmem_long_put "null pointer" "valid memory")
add_refusal(null_fetch shmem_long_atomic_fetch_nbi "null pointer" "valid memory")
add_refusal(stride_past_end shmem_long_iput "8589934600 bytes" "smaller count" ROUTES each)
add_refusal(stride_overflows shmem_long_iget "${huge} .*overflow" count)
add_refusal(block_overflows shmem_long_ibput "${huge} .*overflow" count)
add_refusal(wait_overflows shmem_long_test_all "${huge} .*overflow" count)
add_refusal(private_lock shmem_set_lock "${address} is not symmetric" shmem_malloc)
add_refusal(lock_twice shmem_set_lock "already holds the lock at ${address}" clear)
add_refusal(lock_not_held shmem_clear_lock "does not hold the lock at ${address}" "set it")

add_refusal(destroyed_team shmem_team_sync "team ${address} has been destroyed" "live team")
add_refusal(team_destroyed_twice shmem_team_destroy "has been destroyed" "live team")
add_refusal(destroy_world shmem_team_destroy predefined split)
add_refusal(destroyed_context shmem_ctx_long_p "${address} has been destroyed" "live context")
add_refusal(context_destroyed_twice shmem_ctx_destroy "has been destroyed" "live context")
add_refusal(context_of_destroyed_team shmem_ctx_quiet "has been destroyed" "live context")
add_refusal(invalid_context shmem_ctx_long_g SHMEM_CTX_INVALID "test for")
add_refusal(destroy_default shmem_ctx_destroy SHMEM_CTX_DEFAULT created)
add_refusal(pe_outside_team shmem_ctx_long_p "PE 1 is out of range" "0 to 0")
add_refusal(pe_quiet shmem_pe_quiet "PE 77 is out of range" "0 to 1")

add_refusal(root shmem_long_broadcast "PE 77 is out of range" "0 to 1")
add_refusal(private_dest shmem_long_sum_reduce "${address} is not symmetric" shmem_malloc)
add_refusal(reduce_overflows shmem_long_sum_reduce "${huge} .*overflow" count)
add_refusal(fcollect_overflows shmem_fcollectmem 9223372036854775809 count)
add_refusal(negative_count shmem_long_sum_to_all "" negative)
add_refusal(outside_active_set shmem_barrier "size 1 are not an active set" members)
add_refusal(active_set_too_large shmem_barrier "size 77 are not an active set" members)
add_refusal(private_psync shmem_barrier "${address} is not symmetric" shmem_malloc)

# Any PE may be the one to notice a mismatch, and how it does depends on the layout.
function(add_mismatch case what)
  add_refusal(mismatched_${case} "shmem_\\w+" "mismatch.*${what}" "same order" ${ARGN})
endfunction()

add_mismatch(kind "broadcast of 8 bytes" PES 5 ROUTES two each)
add_mismatch(count "32768 bytes" PES 5 ROUTES two)
add_mismatch(root "root 1" PES 40)
add_mismatch(finalize shmem_finalize ROUTES each)
add_mismatch(operation reduction)
add_mismatch(split split)
add_mismatch(malloc "200 bytes")
add_mismatch(free "free")

symheap_add_test(standard.refuses.forked PROGRAM standard_refusals ARGS forked PES 2
  MATCH "^passed$" "^symheap:" "^symheap: PE 1: shmem_barrier_all: .*forked child")
