# Settings, good and bad. footprint.c proves its routes, and makes one put to every PE.

set(two_nodes PROGRAM footprint PES 4 ROUTES two)

set(lines 0 1 2 3)
list(TRANSFORM lines REPLACE "." "^symheap stats: pe=\\0 direct=2 ring=0 fabric=2 messages=[1-9][0-9]*$")
add_passing_test(setting.stats ${two_nodes} ENV SYMHEAP_STATS=1 MATCH ${lines})
add_passing_test(setting.stats PROGRAM footprint PES 2 ROUTES one ENV SYMHEAP_STATS=1
  MATCH "^symheap stats: pe=1 direct=2 ring=0 fabric=0 messages=0$")
add_passing_test(setting.stats_off ${two_nodes} ENV SYMHEAP_STATS=0 REJECT "symheap stats")
add_passing_test(setting.tcp ${two_nodes} ENV SYMHEAP_PROVIDER=tcp LIBFABRIC2)
add_passing_test(setting.as_typed ${two_nodes} MATCH ${lines}
  ENV "SYMHEAP_PROVIDER= TCP " "SYMHEAP_PES_PER_NODE= 2 " "SYMHEAP_STATS= True "
      "SHMEM_SYMMETRIC_SIZE= .5mB ")
add_passing_test(setting.empty ${two_nodes}
  ENV SYMHEAP_PROVIDER= SYMHEAP_STATS= SHMEM_SYMMETRIC_SIZE= REJECT "symheap stats")
add_passing_test(setting.big_node PROGRAM footprint PES 2 ROUTES one ENV SYMHEAP_PES_PER_NODE=64)
# Without `net`, libfabric 1.17 offers TCP through rxm, the layer that verbs uses too.
set(layered ENV FI_PROVIDER=^net SHMEM_DEBUG=1 MATCH "^passed$" "^symheap: PE 0: .*provider tcp")
symheap_add_test(rma_sizes.rxm PROGRAM rma_sizes PES 2 ROUTES two ${layered})
symheap_add_test(ordering.rxm PROGRAM ordering PES 3 ROUTES each ${layered})

# Every PE finds the same fault, and the job still prints one line.
function(add_refused_setting name setting message)
  symheap_add_failure_test(bad_setting.${name} ${two_nodes} ENV "${setting}" STATUS 1 ${ARGN}
    MATCH "^symheap:" "^symheap: PE [0-3]: shmem_init: ${message}" REJECT "^case ")
endfunction()

add_refused_setting(provider SYMHEAP_PROVIDER=pigeon ".*pigeon.*\\x3b .*tcp" LIBFABRIC2)
add_refused_setting(provider.hydra SYMHEAP_PROVIDER=pigeon ".*pigeon.*\\x3b .*tcp" LAUNCHER hydra)
add_refused_setting(node_zero SYMHEAP_PES_PER_NODE=0 ".*SYMHEAP_PES_PER_NODE.*0.*\\x3b .")
add_refused_setting(node_word SYMHEAP_PES_PER_NODE=two ".*SYMHEAP_PES_PER_NODE.*two.*\\x3b .")
add_refused_setting(stats SYMHEAP_STATS=perhaps ".*SYMHEAP_STATS.*perhaps.*\\x3b .")
add_refused_setting(log SYMHEAP_LOG=loud ".*SYMHEAP_LOG.*loud.*\\x3b .*debug")
add_refused_setting(size_word SHMEM_SYMMETRIC_SIZE=lots ".*SHMEM_SYMMETRIC_SIZE.*lots.*\\x3b .")
add_refused_setting(size_negative SHMEM_SYMMETRIC_SIZE=-1G ".*SHMEM_SYMMETRIC_SIZE.*-1G.*\\x3b .")
add_refused_setting(size_impossible SHMEM_SYMMETRIC_SIZE=99999T ".*SHMEM_SYMMETRIC_SIZE")

# The loader stops at the first libfabric.so.1 that it finds, even an empty one.
set(no_libfabric "${CMAKE_CURRENT_BINARY_DIR}/no-libfabric")
file(WRITE "${no_libfabric}/libfabric.so.1" "")
add_refused_setting(no_libfabric "LD_LIBRARY_PATH=${no_libfabric}" ".*libfabric.so.1.*\\x3b .*install")
add_passing_test(setting.no_libfabric PROGRAM footprint PES 2 ROUTES one
  ENV "LD_LIBRARY_PATH=${no_libfabric}")
