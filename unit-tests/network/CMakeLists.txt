# Jobs that span network namespaces, each libfabric provider, and `symheap info`.

symheap_add_program(network PLATFORM c SOURCES network.c ../harness.c FLAGS -O1 -g)
set(core_suite atomics ordering progress rma_sizes rma_types threads waits)
add_dependencies(network ${core_suite} footprint stencil-cxx ze-test-driver)

# add_tool(<name> <file>): lets symheap_add_test run a program that is not built here.
function(add_tool name file)
  add_custom_target(${name})
  set_target_properties(${name} PROPERTIES SYMHEAP_FILE "${file}")
endfunction()
add_tool(network-symheap "${SYMHEAP_PREFIX}/bin/symheap")
add_tool(network-shell /bin/sh)

set(passes MATCH "^passed$" REJECT "^symheap:")
include(hosts.cmake)
include(joining.cmake)
include(providers.cmake)
include(info.cmake)
if(DEFINED ENV{SOFT_ROCE})
  include(verbs.cmake)
endif()
