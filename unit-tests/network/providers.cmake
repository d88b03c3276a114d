# Each provider that needs no special hardware, on libfabric 1.17 and 2.x. Every run checks each
# with one small job. `make providers` runs the core suite on each, which takes minutes.

function(add_provider release provider)
  string(REPLACE ";" "." pattern "${provider}")
  string(REPLACE ";" "+" name "providers.${release}.${provider}")
  # CMake would split at the semicolon, so a shell puts it in.
  string(REPLACE ";" "\\073" octal "${provider}")
  set(script "SYMHEAP_PROVIDER=$(printf '${octal}') exec \"$@\"")
  set(environment SHMEM_DEBUG=1)
  if(release EQUAL 2)
    list(APPEND environment "LD_LIBRARY_PATH=${SYMHEAP_LIBFABRIC2}/lib")
  endif()
  set(options PROGRAM network-shell ROUTES each ENV ${environment}
              MATCH "^symheap: PE 0: .*provider ${pattern} on ")

  symheap_add_test(${name} ${options} "^libfabric: ${release}\\." "^passed  this job: .* fabric=5 "
    PES 2 ARGS -c "${script}" sh "${SYMHEAP_PREFIX}/bin/symheap" info --check)
  if(DEFINED ENV{EVERY_PROVIDER})
    foreach(program IN LISTS core_suite)
      get_target_property(file ${program} SYMHEAP_FILE)
      symheap_add_test(${name}.${program} ${options} "^passed$" PES 3 TIMEOUT 900
        ARGS -c "${script}" sh "${file}")
    endforeach()
  endif()
endfunction()

foreach(provider net "net;ofi_rxm" "tcp;ofi_rxm" sockets "udp;ofi_rxd" shm)
  add_provider(1 "${provider}")
endforeach()
if(SYMHEAP_LIBFABRIC2)
  foreach(provider tcp "tcp;ofi_rxm" sockets "udp;ofi_rxd" shm)
    add_provider(2 "${provider}")
  endforeach()
  # verbs reads all of /proc/kallsyms as it starts, and then logs each of its settings.
  get_target_property(footprint footprint SYMHEAP_FILE)
  symheap_add_test(providers.2.starts_no_other PROGRAM network-shell PES 2 ROUTES each
    ARGS -c "test $PMI_RANK = 1 || export FI_LOG_LEVEL=info && exec \"$0\"" "${footprint}"
    ENV "LD_LIBRARY_PATH=${SYMHEAP_LIBFABRIC2}/lib" SYMHEAP_PROVIDER=tcp
    MATCH "^passed$" "registering provider: verbs" REJECT ":verbs:.*variable tx_size")
else()
  symheap_add_skipped_test(providers.2 "SYMHEAP_LIBFABRIC2 is not set")
endif()
