# SYMHEAP_LOG and the log callback. messages.c causes a warning on PE 0, and then an error on PE 1.

set(job PROGRAM messages PES 2 ROUTES one STATUS 1 REJECT "failed in")
set(warning "symheap: PE 0: shmem_malloc: cannot allocate")
set(error "symheap: PE 1: shmem_long_p: address 0x0 is not symmetric")
set(info "symheap: PE 1: node of PE 0")

symheap_add_test(log.default ${job} ARGS plain MATCH "^${warning}" "^${error}" REJECT "${info}")
symheap_add_test(log.error ${job} ARGS plain ENV "SYMHEAP_LOG= Error" MATCH "^${error}" REJECT "${warning}")
symheap_add_test(log.callback ${job} ARGS callback ENV SYMHEAP_LOG=info REJECT "^${warning}" "^${info}"
  MATCH "^${error}" "^the callback got level 1: ${error}" "^the callback got level 2: ${warning}"
        "^the callback got level 3: ${info}")
symheap_add_test(log.callback_removed ${job} ARGS removed MATCH "^${warning}" "^${error}" REJECT "callback got")
# A callback that never returns must not make the job's end silent.
symheap_add_test(log.callback_blocked ${job} ARGS blocked MATCH "^${warning}" "^${error}")
# What a callback needs may be destroyed by the time that PE 0 reports the exit of a PE.
symheap_add_test(log.callback_at_exit ${job} ARGS exit REJECT "got level 1"
  MATCH "^symheap: PE 0 exited with status 1")
