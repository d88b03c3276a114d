# `symheap info`, and what a job says of a misspelt setting.

set(info PROGRAM network-symheap PES 1 ROUTES one LAUNCHER none ARGS info)

# The commands of the manual, on a host that has the interface that they name.
add_tool(network-manual "${CMAKE_CURRENT_SOURCE_DIR}/manual.sh")
symheap_add_test(info.manual PROGRAM network-manual PES 1 ${on_hosts}
  ARGS "${PROJECT_SOURCE_DIR}/docs/clusters.md" "${SYMHEAP_PREFIX}/bin"
  MATCH "^passed  direct: .* direct=10 ring=0 fabric=0 " "^passed  ring: .* ring=2 fabric=0 "
        "^passed  fabric \\(tcp.ofi_rxm\\): .* fabric=5 .* outside the library"
        "^passed  this job: 2 PEs .* fabric=5 "
        "^ +PE 1 on .* uses ib0$" "^SYMHEAP_INTERFACE$" "^  \"launcher\": \"none\""
  REJECT FAILED)

# TCP orders writes too, so it can stand in for a NIC that offloads them.
symheap_add_test(offload.check PROGRAM network-symheap ARGS info --check --report offload.txt
  PES 2 ROUTES each ENV SYMHEAP_PROVIDER=tcp SYMHEAP_OFFLOAD=1 LIBFABRIC2
  MATCH "^ +put with signal +8 B .* offloaded write$" "^ +fetch-add .* messages$")
symheap_add_test(offload.ordering PROGRAM ordering PES 3 ROUTES each
  ENV SYMHEAP_PROVIDER=tcp SYMHEAP_OFFLOAD=1 ${passes})

# The report is written even if the job ends early, and has the reason but not the secret.
symheap_add_failure_test(info.report PROGRAM network-shell PES 1 ROUTES one LAUNCHER none STATUS 1
  ENV SYMHEAP_PES_PER_NODE=1 SYMHEAP_PROVIDER=pigeon SYMHEAP_SECRET=sesame FI_LOG_LEVEL=warn
  ARGS -c "\"$0\" run -n 2 \"$0\" info --check --report early.txt 2>/dev/null || ! cat early.txt"
       "${SYMHEAP_PREFIX}/bin/symheap"
  MATCH "^System: Linux .* ulimit -l " "^FI_LOG_LEVEL = " "no libfabric provider fits .*pigeon"
  REJECT sesame "has ended")

symheap_add_failure_test(info.failed_check ${info} --check ENV SYMHEAP_PROVIDER=pigeon STATUS 1
  MATCH "^passed  direct" "^FAILED  fabric \\(pigeon\\)" "no libfabric provider fits .*pigeon"
        "pigeon is not in this libfabric" "To mend it: " "would use no provider")
symheap_add_test(info.no_libfabric ${info} --check
  ENV "LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/unit-tests/no-libfabric"
  MATCH "^passed  direct" "^passed  ring" "^skipped fabric: .*install")

if(SYMHEAP_CUDA)
  add_dependencies(network cuda)
  get_target_property(libcuda cuda SYMHEAP_FILE)
  cmake_path(GET libcuda PARENT_PATH folder)
  symheap_add_test(info.cuda ${info} --check ENV "LD_LIBRARY_PATH=${folder}" SYMHEAP_PROVIDER=tcp
    MATCH "^    GPU 1: Test GPU 1, [0-9]+ MiB, at 0000:2B:00.0, without GDRCopy$"
          "^passed  CUDA heap: "
          "^passed  CUDA heap over the fabric: .* fabric=5 ")
  symheap_add_test(info.cuda_job PROGRAM network-symheap ARGS info --check --report cuda.txt
    PES 2 ROUTES each ENV "LD_LIBRARY_PATH=${folder}" SYMHEAP_PROVIDER=tcp
    MATCH "^passed  GPU memory: " "It is staged through the host, since .* has no RDMA$")
else()
  symheap_add_skipped_test(info.cuda "SYMHEAP_CUDA is not set")
endif()
get_target_property(driver ze-test-driver SYMHEAP_FILE)
symheap_add_test(info.level_zero ${info} ENV "ZE_ENABLE_ALT_DRIVERS=${driver}"
  MATCH "^Level Zero: a driver for Level Zero 1\\." "^    GPU 1: ")

symheap_add_test(misspelt PROGRAM network ARGS near PES 3 ROUTES one ENV SYMHEAP_TIMOUT=5
  MATCH "^passed$" "^symheap:"
        "^symheap: PE 0: shmem_init: warning: SYMHEAP_TIMOUT is not .* is SYMHEAP_TIMEOUT$")
