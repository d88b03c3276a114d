# Jobs on the two hosts of cluster.sh. They share a host name and a kernel, and nothing tells the
# library which PEs are neighbours.

set(cluster "${CMAKE_CURRENT_SOURCE_DIR}/cluster.sh")
set(SYMHEAP_LAUNCHER_hosts "${cluster}" "${SYMHEAP_PREFIX}/bin/oshrun" -np)
set(SYMHEAP_LAUNCHER_hydra_hosts "${cluster}" "${SYMHEAP_HYDRA}" -launcher fork -iface lo -np)
set(on_hosts ROUTES two LAUNCHER hosts ENV SYMHEAP_PES_PER_NODE= SYMHEAP_PROVIDER=)

foreach(program IN LISTS core_suite)
  symheap_add_test(hosts.${program} PROGRAM ${program} PES 3 ${on_hosts} ${passes})
endforeach()
symheap_add_test(hosts.demo PROGRAM stencil-cxx PES 4 ${on_hosts} LAUNCHER hydra_hosts LIBFABRIC2
  MATCH "verified$" "direct=1600 ring=1600 fabric=1600 ")

# The default passes over the interfaces that lead nowhere, whatever the others are called.
symheap_add_test(hosts.default PROGRAM network ARGS subnet 10.1. PES 4 ${on_hosts} SHMEM_DEBUG=1
  MATCH "^passed$" "^symheap: PE 1: node of PE 0, .* on enp1s0$" "PE 3: node of PE 2, .* on ens5$")
symheap_add_test(hosts.interface PROGRAM network ARGS subnet 10.2. PES 2 ${on_hosts}
  "SYMHEAP_INTERFACE= IB0 " LIBFABRIC2 ${passes})
symheap_add_test(hosts.subnet PROGRAM network ARGS subnet 10.2. PES 2 ${on_hosts}
  SYMHEAP_INTERFACE=10.2.0.0/16 ${passes})
symheap_add_failure_test(hosts.no_such_interface PROGRAM network ARGS subnet 10. PES 2 ${on_hosts}
  SYMHEAP_INTERFACE=ib7 STATUS 1
  MATCH "^symheap:" "^symheap: PE .: shmem_init: no libfabric provider fits SYMHEAP_INTERFACE=ib7"
        "^    tcp.ofi_rxm is not on that interface, but on docker0, .*ib0")
symheap_add_failure_test(hosts.no_provider PROGRAM network ARGS subnet 10. PES 2 ${on_hosts}
  FI_PROVIDER=shm,udp STATUS 1
  MATCH "^symheap:" "no libfabric provider fits FI_PROVIDER=shm,udp"
        "^    shm reaches no other machine" "^    udp.ofi_rxd is used only if SYMHEAP_PROVIDER"
        "^    tcp is excluded by FI_PROVIDER")

# A PE that is alone on its host takes both networks. They pair up by subnet, and not by name.
set(both_nics ${on_hosts} SYMHEAP_INTERFACE=10.1.0.0/24,10.2.0.0/24 SHMEM_DEBUG=1)
set(uses_both MATCH "^passed$" "^symheap: PE 0: .* on enp1s0, ib0$")
symheap_add_test(hosts.stripes PROGRAM network ARGS stripes PES 2 ${both_nics} LIBFABRIC2 ${uses_both})
foreach(program ordering rma_sizes threads)
  symheap_add_test(hosts.rails.${program} PROGRAM ${program} PES 2 ${both_nics} ${uses_both})
endforeach()
symheap_add_test(hosts.rails.shared PROGRAM ordering PES 3 ${both_nics}
  MATCH "^passed$" "PE 0: .* on enp1s0$" "PE 1: .* on ib0$" "PE 2: .* on ens5, ib0$")
symheap_add_test(hosts.rails.check PROGRAM network-shell
  # A link's speed shows only in a sysfs that was mounted on its host.
  ARGS -c "exec unshare --mount sh -c 'mount -t sysfs sysfs /sys && exec \"$@\"' sh \"$@\"" sh
       "${SYMHEAP_PREFIX}/bin/symheap" info --check --report rails.txt
  PES 2 ${both_nics} SYMHEAP_PROVIDER=tcp
  MATCH " 4194304 B .* RMA write, on 2 NICs$" " 4194304 B .* RMA read, on 2 NICs$"
        "^ +ens5 of .*, the machine of PE 1: .* of its link's 10$" "^ +all of PE 0's together: "
        "^    NICs, if a machine has 2 of the PEs: PE 0 on enp1s0, PE 1 on ib0$")

# PEs that can share memory are one node, under any host names.
get_target_property(network network SYMHEAP_FILE)
symheap_add_test(hosts.renamed PROGRAM network-shell PES 2 ROUTES one LAUNCHER hosts
  ARGS -c "exec unshare --uts --ipc sh -c 'hostname pe$PMI_RANK && exec \"$0\" near' \"$0\"" "${network}"
  ${passes})

# A switch stops forwarding, so that neither end sees its link go down.
set(cut "nsenter --net=/run/netns/switch ip link set")
# The second network is dead from the start, so the job does without it.
symheap_add_test(hosts.rails.dead PROGRAM network-shell PES 2 ${both_nics} LIBFABRIC2
  ARGS -c "${cut} back$PMI_RANK nomaster && exec \"$0\" near" "${network}"
  MATCH "^passed$" "^symheap: PE 0: shmem_init: warning: ib0 does not reach the next node"
        "^symheap: PE 1: .* on ens5$")
symheap_add_failure_test(hosts.rails.dead_check PROGRAM network-shell PES 2 ${both_nics} STATUS 1 FULL
  ARGS -c "${cut} back$PMI_RANK nomaster && exec \"$0\" info --check --report /dev/null"
       "${SYMHEAP_PREFIX}/bin/symheap"
  MATCH "^FAILED  NICs: " "^ +PE 1 on .* uses ens5, but cannot use ib0$")
# The launcher sees no failure, so each side must end by itself.
symheap_add_test(hosts.cut PROGRAM network-shell PES 3 ${on_hosts} SYMHEAP_TIMEOUT=12 LIBFABRIC2
  ARGS -c "\"$@\" || echo PE $PMI_RANK: status $?" sh "${network}" cut "${cut} front1 nomaster"
  MATCH "^symheap: PE 0 has lost its link to PE 2 " "^symheap: PE 2 has lost its link to PE 0 "
        "^PE 0: status 1$" "^PE 1: status 1$" "^PE 2: status 1$"
  REJECT "a wait has lasted" "crashed")
function(add_cut_at_finalize name seconds)
  symheap_add_test(hosts.${name} PROGRAM network-shell PES 2 ${on_hosts} ${ARGN} TIMEOUT 300
    ARGS -c "\"$@\" || echo PE $PMI_RANK: status $?" sh "${network}" command "${cut} front1 nomaster"
    MATCH "^symheap: PE 0 has lost its link to PE 1 .no answer from 10.1.0.2 for ${seconds} s"
          "^symheap: PE 1 has lost its link to PE 0 " "^PE 0: status 1$" "^PE 1: status 1$")
endfunction()
add_cut_at_finalize(cut_at_finalize 2 SYMHEAP_LINK_TIMEOUT=2)
add_cut_at_finalize(cut_by_default 180 FULL)
symheap_add_test(hosts.outage PROGRAM network PES 2 ${on_hosts} SYMHEAP_TIMEOUT=8
  SYMHEAP_LINK_TIMEOUT=1m ${passes} FULL
  ARGS command "${cut} front1 nomaster && sleep 6 && ${cut} front1 master front")
symheap_add_test(hosts.stop PROGRAM network ARGS stop 5 PES 2 ${on_hosts} SYMHEAP_LINK_TIMEOUT=2
  ${passes} FULL)
symheap_add_test(hosts.long_stop PROGRAM network ARGS stop 200 PES 2 ${on_hosts}
  SYMHEAP_WARN_AFTER=never ${passes} LIBFABRIC2 TIMEOUT 300 FULL)
# Here the control channel is on the other network, and survives.
symheap_add_failure_test(hosts.cut_data PROGRAM network ARGS cut "${cut} back1 nomaster" PES 2
  ${on_hosts} FI_NET_IFACE=ib0 FI_TCP_IFACE=ib0 SYMHEAP_TIMEOUT=10 STATUS 1
  MATCH "which is SYMHEAP_TIMEOUT" "PE 0: a put of 4194304 bytes to PE 1 has not moved")

symheap_add_test(connections PROGRAM network ARGS first-use PES 8 ROUTES each
  ENV SYMHEAP_PROVIDER=tcp ${passes})

# The soft limit leaves room for neither libfabric's sockets nor a leader's.
symheap_add_test(descriptors PROGRAM network-shell PES 8 ROUTES one each ${passes}
  ARGS -c "ulimit -Sn 10 && exec \"$0\" descriptors" "${network}")
