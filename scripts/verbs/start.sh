#!/bin/bash
# Follows init.sh in the guest, with the host's programs: makes the RDMA devices, and runs the command.
set -eu
PATH=/usr/sbin:/usr/bin:/sbin:/bin

# The devices are on the two ends of a veth pair. Soft-RoCE works only in the first network
# namespace, where both addresses are local. So rules that come before the local table send what one
# has for the other over the pair.
ip link set lo up
ip link add rail0 mtu 9000 type veth peer name rail1 mtu 9000
ip rule add priority 100 table local
ip rule delete priority 0
for n in 0 1; do
    own=10.9.0.$((1 + n)) other=10.9.0.$((2 - n))
    echo 1 >/proc/sys/net/ipv6/conf/rail$n/disable_ipv6
    ip address add $own/24 dev rail$n
    ip link set rail$n up
    ip rule add priority 10 iif lo from $own to $other table 1$n
    ip route add $other dev rail$n table 1$n
done
for n in 0 1; do rdma link add rxe$n type rxe netdev rail$n; done

ulimit -l unlimited
stty -F /dev/ttyS1 raw
# Through a pipe, the command sees no terminal. Closing a port waits until it has sent everything.
{
    status=0
    bash /run/command </dev/null 2>&1 || status=$?
    echo $status >/dev/ttyS2
} | cat >/dev/ttyS1
/run/busybox reboot -f
