#!/usr/bin/env bash
# guest.sh COMMAND...: runs the command in a QEMU guest that has two Soft-RoCE devices, rxe0 and rxe1,
# and exits with its status. It needs no root, and ends after $GUEST_SECONDS (3600). For example:
#
#     SYMHEAP_PROVIDER=verbs SYMHEAP_PES_PER_NODE=1 scripts/verbs/guest.sh \
#         build/prefix/bin/oshrun -np 2 build/prefix/bin/symheap info --check
#
# The guest sees this machine's files, and the command keeps its folder and environment. What it
# writes stays in the guest's memory. The CPU is emulated, and no network leads out of the guest.
# shellcheck source=common.sh
source "$(dirname "$0")/../common.sh"
here=$(dirname "$0")

(($#)) || die "name a command to run in the guest"
seconds=${GUEST_SECONDS:-3600}
[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "GUEST_SECONDS is '$seconds'; give a number of seconds"
[[ $(uname -m) == x86_64 ]] || die "the guest runs this machine's programs, which must be x86-64"
"$here/../need.sh" iproute2 qemu-x86 rxe
guest=$("$here/../toolchain.sh" verbs-kernel)
busybox=$(find "$guest" -path '*/bin/busybox')

work=$(mktemp -d) qemu=
trap '[[ -z $qemu ]] || { kill "$qemu" && wait "$qemu"; } 2>/dev/null || true; rm -rf "$work"' EXIT
# After Ctrl-C, make also sends SIGTERM, which must not cut that short.
trap 'trap "" INT TERM HUP; exit 130' INT
trap 'trap "" INT TERM HUP; exit 143' TERM HUP

# Copies kernel modules, and lists each after those that it needs.
add_modules() {
    local name file needed
    for name; do
        [[ ! -e $work/files/$name.ko ]] || continue
        file=$(find "$guest" -name "${name//[-_]/[-_]}.ko*")
        [[ -n $file ]] || die "the kernel in $guest has no module $name"
        if [[ $file == *.xz ]]; then "$busybox" xzcat "$file"; else cat "$file"; fi >"$work/files/$name.ko"
        IFS=, read -ra needed < <(tr '\0' '\n' <"$work/files/$name.ko" | sed -n 's/^depends=//p') || true
        add_modules "${needed[@]}"
        echo "$name.ko" >>"$work/files/modules"
    done
}

mkdir "$work/files"
add_modules virtio_pci 9pnet_virtio 9p overlay veth crc32_generic rdma_rxe rdma_ucm
cp "$busybox" "$work/files/busybox"
cp "$here/start.sh" "$work/files"
cp "$here/init.sh" "$work/files/init"
{
    export -p
    echo "PATH+=:/usr/sbin:/sbin"
    printf 'cd %q && exec' "$PWD"
    printf ' %q' "$@"
} >"$work/files/command"
(cd "$work/files" && find . | "$busybox" cpio -o -H newc 2>/dev/null) >"$work/initrd"

# The serial ports carry the kernel's log, the command's output, and its status. If this script is
# killed outright, the kernel ends QEMU.
setpriv --pdeathsig TERM timeout --foreground --kill-after 10 "$seconds" \
    qemu-system-x86_64 -accel tcg,thread=multi -cpu Nehalem -smp 2 -m 4G \
    -nodefaults -nic none -display none -no-reboot \
    -kernel "$guest/vmlinuz" -initrd "$work/initrd" \
    -append "console=ttyS0 loglevel=1 panic=-1 mitigations=off no_timer_check tsc=reliable" \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
    -serial "file:$work/kernel.log" -serial stdio -serial "file:$work/status" </dev/null &
qemu=$!
ending=0
wait "$qemu" || ending=$?
qemu=

status=$(tr -dc 0-9 <"$work/status")
[[ $status == 0 ]] || sed '/reboot: Restarting/d' "$work/kernel.log" | tail -n 40 >&2
((ending != 124)) || die "the guest was still running after $seconds s; GUEST_SECONDS sets that limit"
[[ -n $status ]] || die "the guest stopped before the command had ended"
exit "$status"
