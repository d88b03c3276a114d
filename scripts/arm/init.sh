#!/bin/bash
# The first process of arm.sh's guest. It makes the file /passed if every test passes.
export PATH=/usr/bin:/bin HOME=/tmp
declare checkout python tests work
# shellcheck disable=SC1091 # arm.sh writes it
source /settings

# The tests name their files by the host's paths.
attach() { mkdir -p "$2" && busybox mount -t 9p -o trans=virtio,cache=loose,msize=512000 "$1" "$2"; }

(
    set -e
    busybox mount -t proc proc /proc
    busybox mount -t sysfs sysfs /sys
    busybox mount -t tmpfs tmpfs /tmp
    mkdir -p /dev/shm "${python%/*}"
    ln -s /proc/self/fd /dev/fd
    [[ -e $python ]] || ln -s /usr/bin/python3 "$python"
    attach checkout "$checkout"
    attach work "$work"
    busybox ip link set lo up
    busybox hostname localhost
    echo "127.0.0.1 localhost" >/etc/hosts
    echo "symheap: $(uname -m), with pages of $(python3 -c 'import mmap; print(mmap.PAGESIZE)') bytes"

    status=0
    shopt -s nullglob
    for crate in /crates/*; do "$crate" --quiet || status=1; done
    ctest --test-dir "$work/tests" --tests-regex "$tests" --no-tests=error --output-on-failure
    ((status == 0))
    touch /passed
) 2>&1 | cat
sync
busybox poweroff -f
