#!/usr/bin/env bash
# cluster.sh LAUNCHER... -np N PROGRAM...: runs a job on two hosts, which are network namespaces.
# The first TEST_PES_PER_NODE PEs are on host0, and the rest on host1.
#
#   Network       host0     host1
#   203.0.113/24  docker0   docker0   The same address on both, and it leads nowhere
#   198.51.100/24 lonely0             Leads nowhere
#   10.1.0/24     enp1s0    ens5      Through the ports front0 and front1 of a switch
#   10.2.0/24     ib0       ib0       Through the ports back0 and back1 of another
#
# All of it is named only in a mount namespace of this script's own, so the kernel removes it with
# the last process, however that ends. The machine's own network is out of reach.
set -euo pipefail
PATH+=:/usr/sbin:/sbin

if [[ ${1:-} != --inside ]]; then
    as_root=()
    ((EUID == 0)) || as_root=(--map-root-user)
    exec unshare "${as_root[@]}" --net --mount "$0" --inside "$@"
fi
shift

mount -t tmpfs cluster /run
ip netns attach switch $$
ip -batch - <<END
link set lo up
netns add host0
netns add host1
link add name front up type bridge
link add name back up type bridge
END

nsenter --net=/run/netns/host0 ip -batch - <<END
link add name lonely0 up type bridge
address add 198.51.100.1/24 dev lonely0
END

front=(enp1s0 ens5)
for host in 0 1; do
    nsenter --net=/run/netns/host$host ip -batch - <<END
link set lo up
link add name docker0 up type bridge
address add 203.0.113.1/24 dev docker0
link add name ${front[host]} up type veth peer name front$host netns switch
address add 10.1.0.$((host + 1))/24 dev ${front[host]}
link add name ib0 up type veth peer name back$host netns switch
address add 10.2.0.$((host + 1))/24 dev ib0
END
    ip link set front$host master front up
    ip link set back$host master back up
done

# An interface counts as running, and libfabric lists it, a moment after its link is up.
is_up() { nsenter "--net=/run/netns/$1" ip -brief link show "$2" | grep ' UP ' >/dev/null; }
until is_up host0 enp1s0 && is_up host0 ib0 && is_up host1 ens5 && is_up host1 ib0 &&
    (($(bridge link | grep -c forwarding) == 4)); do
    sleep 0.02
done

launcher=()
while [[ $1 != -np ]]; do
    launcher+=("$1")
    shift
done
# shellcheck disable=SC2016  # Each PE's shell expands it.
enter='exec nsenter "--net=/run/netns/host$((PMI_RANK >= TEST_PES_PER_NODE))" "$@"'
exec "${launcher[@]}" -np "$2" sh -c "$enter" enter "${@:3}"
