#!/usr/bin/env bash
# rails.sh PREFIX [RATE]: times large puts and gets between two hosts that have two links, each shaped to
# RATE (1gbit unless given), on one link and on both in turn. It needs iproute2.
set -euo pipefail
PATH+=:/usr/sbin:/sbin

if [[ ${1:-} == --as-pe ]]; then
    for link in $(ip -oneline address show to 10.0.0.0/8 | cut -d ' ' -f 2); do
        tc qdisc add dev "$link" root tbf rate "$3" burst 128kb latency 20ms
    done
    exec "$2/bin/symheap" info --check --report /dev/null
fi

prefix=${1:?name an install tree, such as build/prefix}
export TEST_PES_PER_NODE=1 SYMHEAP_PROVIDER=tcp SYMHEAP_INTERFACE=10.1.0.0/24,10.2.0.0/24
for _ in 1 2 3; do
    for nics in 1 2; do
        SYMHEAP_NICS=$nics timeout 120 "$(dirname "$0")/../unit-tests/network/cluster.sh" \
            "$prefix/bin/oshrun" -H localhost -np 2 "$0" --as-pe "$prefix" "${2:-1gbit}" | grep ' 4194304 B'
    done
done
