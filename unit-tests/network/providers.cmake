# Each provider that needs no special hardware, on libfabric 1.17 and 2.x. Every run checks each
# with one small job. `make providers` runs the core suite on each, which takes minutes, and adds
# Intel's psm3. verbs.cmake has the tests of `make verbs`.

if(DEFINED ENV{EVERY_PROVIDER} OR DEFINED ENV{SOFT_ROCE})
  foreach(program buffers passive)
    symheap_add_program(${program} PLATFORM c SOURCES ${program}.c ../harness.c FLAGS -g -pthread)
  endforeach()
endif()

# By the build of libfabric: what selects it, and how its release starts.
set(libfabric_1 "")
set(libfabric_2 "LD_LIBRARY_PATH=${SYMHEAP_LIBFABRIC2}/lib")
set(libfabric_intel "LD_LIBRARY_PATH=${SYMHEAP_PSM3}" "FI_PROVIDER_PATH=${SYMHEAP_PSM3}/prov"
                    PSM3_HAL=loopback PSM3_DEVICES=self,shm)
set(release_1 1)
set(release_2 2)
set(release_intel 1.21)

# add_provider_test(<build> <provider> <suffix> COMMAND <word>... <option of symheap_add_test>...)
#
# The job must say that it took the provider.
function(add_provider_test build provider suffix)
  cmake_parse_arguments(PARSE_ARGV 3 arg "" "" "COMMAND;PES;ROUTES;MATCH")
  _symheap_default(arg_ROUTES each)
  string(REPLACE ";" "." pattern "${provider}")
  string(REPLACE ";" "+" name "providers.${build}.${provider}${suffix}")
  # CMake would split at the semicolon, so a shell puts it in.
  string(REPLACE ";" "\\073" octal "${provider}")
  symheap_add_test(${name} ${arg_UNPARSED_ARGUMENTS} PROGRAM network-shell
    PES ${arg_PES} ROUTES ${arg_ROUTES} ENV SHMEM_DEBUG=1 ${libfabric_${build}}
    MATCH "^symheap: PE 0: .*provider ${pattern} on " ${arg_MATCH}
    ARGS -c "SYMHEAP_PROVIDER=$(printf '${octal}') exec \"$@\"" sh ${arg_COMMAND})
endfunction()

function(add_provider_check build provider)
  add_provider_test(${build} "${provider}" "" PES 2
    COMMAND "${SYMHEAP_PREFIX}/bin/symheap" info --check --report /dev/null
    MATCH "^libfabric: ${release_${build}}\\b" "^passed  this job: .* fabric=5 "
          "^passed  host memory: " "^passed  a passive target: " ${ARGN})
endfunction()

# The core suite on that many PEs, and the cases that only some providers find hard.
function(add_provider_suite build provider pes)
  foreach(program IN LISTS core_suite ITEMS buffers passive)
    get_target_property(file ${program} SYMHEAP_FILE)
    if(program STREQUAL "passive")
      set(pes 4)
    endif()
    add_provider_test(${build} "${provider}" .${program} TIMEOUT 900 PES ${pes} COMMAND "${file}"
      MATCH "^passed$")
  endforeach()
endfunction()

function(add_provider build provider)
  add_provider_check(${build} "${provider}")
  if(DEFINED ENV{EVERY_PROVIDER})
    add_provider_suite(${build} "${provider}" 3)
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

if(DEFINED ENV{EVERY_PROVIDER} AND SYMHEAP_PSM3)
  add_provider(intel psm3)
elseif(DEFINED ENV{EVERY_PROVIDER})
  symheap_add_skipped_test(providers.intel "SYMHEAP_PSM3 is not set")
endif()
