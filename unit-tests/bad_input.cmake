# Each case of bad_input.c must end the job with one line: the PE, the call, the value, a
# semicolon (\x3b) and the remedy.

function(add_refused_call case pe call value remedy)
  symheap_add_failure_test(bad_input.${case} PROGRAM bad_input ARGS ${case} STATUS 1 ${ARGN}
    MATCH "^symheap:" "^symheap: PE ${pe}: ${call}: .*${value}.*\\x3b .*${remedy}" REJECT "failed in")
endfunction()

set(witnessed MATCH "^the memory of PE 0 is intact$" "^the memory of PE 1 is intact$")
set(job PES 2 ${witnessed})
set(private 0x123450000)

add_refused_call(put_private 1 shmem_long_put ${private} shmem_malloc ${job})
add_refused_call(put_null 1 shmem_putmem_nbi "0x0\\b" shmem_malloc ${job})
add_refused_call(p_private 1 shmem_long_p ${private} shmem_malloc ${job})
add_refused_call(get_private 1 shmem_long_get ${private} shmem_malloc ${job})
add_refused_call(atomic_private 1 shmem_long_atomic_fetch_add ${private} shmem_malloc ${job})
add_refused_call(wait_private 1 shmem_long_wait_until ${private} shmem_malloc ${job})
add_refused_call(signal_private 1 shmem_long_put_signal ${private} shmem_malloc ${job})
add_refused_call(data_private 1 shmem_long_put_signal ${private} shmem_malloc ${job})

add_refused_call(put_past_end 1 shmem_putmem 17592186044416 "smaller count" ${job})
add_refused_call(get_past_end 1 shmem_getmem 17592186044416 "smaller count" ${job})
add_refused_call(count_wraps 1 shmem_long_put 2305843009213693953 count ${job})

add_refused_call(pe_too_high 1 shmem_long_put "PE 2\\b" "0 to 1" ${job})
add_refused_call(pe_negative 1 shmem_long_g "PE -1\\b" "0 to 1" ${job})
add_refused_call(atomic_pe 1 shmem_long_atomic_compare_swap "PE 1000000\\b" "0 to 1" ${job})

add_refused_call(comparison 1 shmem_long_wait_until 77 SHMEM_CMP_ ${job})
add_refused_call(signal_operator 1 shmem_long_put_signal 77 SHMEM_SIGNAL_ ${job})
add_refused_call(misaligned_atomic 1 shmem_long_atomic_fetch_add "0x[0-9a-f]*3\\b" align ${job})
add_refused_call(free_private 1 shmem_free ${private} shmem_malloc ${job})
add_refused_call(alignment 1 shmem_align "24 is not a power of two" "such as" ${job})

# Here every PE makes the bad call, and any one of them reports it.
add_refused_call(every_pe_errs "[0-3]" shmem_long_p "PE 77\\b" "0 to 3" PES 4 ${witnessed})
add_refused_call(put_before_init "[0-3]" shmem_long_put "" shmem_init PES 1 4 ROUTES one)
add_refused_call(malloc_before_init "[0-3]" shmem_malloc "" shmem_init PES 4 ROUTES one)
add_refused_call(barrier_before_init "[0-3]" shmem_barrier_all "" shmem_init PES 4 ROUTES one)
add_refused_call(put_after_finalize 0 shmem_long_p finalized shmem_finalize PES 1)

symheap_add_failure_test(bad_input.hydra PROGRAM bad_input ARGS pe_too_high PES 4 ROUTES one two
  LAUNCHER hydra MATCH "^symheap:" "^symheap: PE 1: shmem_long_put: .*PE 4\\b")

add_custom_target(no_such_program)
set_target_properties(no_such_program PROPERTIES SYMHEAP_FILE ./no-such-program)
symheap_add_failure_test(no_such_program PES 4 ROUTES one MATCH . "^symheap: .*no-such-program")
