#!/usr/bin/env bash
# Builds symheap for aarch64 in $BUILD/arm, and runs tests in a QEMU guest with 64 KiB pages and no
# network but its loopback. $ONLY narrows the multi-PE tests, and leaves out the crates'.
#
# It takes a whole guest, since QEMU's user mode has its own signals, threads and /proc.
source "$(dirname "$0")/common.sh"
scripts/need.sh arm-cc cc cmake python3 qemu-arm
rust=$(scripts/toolchain.sh arm-rust)
packages=$(scripts/toolchain.sh arm-root)
kernel=$(scripts/toolchain.sh arm-kernel)

# The programs of each folder of unit-tests/, and those of their tests that need no other tool.
declare -A programs=(
    [.]="atomics heap ordering progress rma_sizes rma_types threads waits"
    [standard]="$(echo standard_{collectives,deprecated,fixed,pie,{,un}signed_char,strided,typed,waiting})"
    [statics]="$(echo statics.{small_stack,transfers,{forks,processes,threads}{,.static},forks.archive})"
    [memory]=memory-release
    [device]=device-cxx
)
patterns=({atomics,device-cxx,ordering,progress,rma_sizes,standard.collectives}.np2
    {heap,memory-release,rma_types,threads,waits}.np3
    standard.{{fixed,pie,{,un}signed_char,strided,typed}.np3,{deprecated,waiting}.np5}
    statics.{'small_stack.*',transfers,{processes,threads}{,.static},threads.{alarms,'deaf.*'}}.np.
    statics.forks{,.static,.archive}.{guards,handlers,moment,stacks}.np1)
tests=$(IFS='|' && echo "^(${patterns[*]}).(one|two)$")

work=$build/arm
export PATH=$rust/bin:$PATH CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/arm
export CARGO_BUILD_TARGET=aarch64-unknown-linux-gnu CROSS_COMPILE=aarch64-linux-gnu-
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=${CROSS_COMPILE}gcc
export SYMHEAP_CC=${CROSS_COMPILE}gcc SYMHEAP_CXX=${CROSS_COMPILE}g++ QEMU_LD_PREFIX=$packages
unset MAKEFLAGS MAKELEVEL
BUILD=$work EMULATOR=qemu-aarch64 CC=$SYMHEAP_CC CXX=$SYMHEAP_CXX scripts/stage.sh

python=$(python3 -c 'import sys; print(sys.executable)')
cmake -S . -B "$work/tests" -G "Unix Makefiles" --log-level=WARNING -DSYMHEAP_PREFIX="$work/prefix" \
    -DSYMHEAP_EMULATOR=qemu-aarch64 -DPython3_EXECUTABLE="$python"
for folder in "${!programs[@]}"; do
    read -ra targets <<<"${programs[$folder]}"
    make -sC "$work/tests/unit-tests/$folder" --jobs "$(nproc)" "${targets[@]}"
done

root=$(mktemp --directory)
trap 'rm -rf "$root"' EXIT
cp -a "$packages/." "$root"
mkdir -p "$root"/{crates,dev,proc,sys,tmp}
if [[ -z ${ONLY:-} ]]; then
    cargo test --locked --lib --no-run --message-format=json-render-diagnostics \
        --package=symheap-{memory,process,proxy} | grep -oP '"executable":"\K[^"]+' |
        xargs -d '\n' cp -t "$root/crates"
fi
tests=${ONLY:-$tests} checkout=$PWD
declare -p checkout python tests work >"$root/settings"
cp scripts/arm/init.sh "$root/init"

guest=(qemu-system-aarch64 -machine "virt,gic-version=3" -cpu neoverse-n1 -smp 2 -m 6G -nodefaults
    -display none -serial stdio -no-reboot -kernel "$kernel/Image"
    -append "root=root rootfstype=9p rootflags=trans=virtio,cache=loose rw init=/init quiet panic=-1")
share() {
    guest+=(-fsdev "local,id=$1,security_model=none,multidevs=remap,readonly=$2,path=${3//,/,,}"
        -device "virtio-9p-device,fsdev=$1,mount_tag=$1")
}
share root off "$root"
share checkout on "$checkout"
share work off "$work"
timeout --foreground -v -k 10 3600 "${guest[@]}" </dev/null
[[ -e $root/passed ]] || die "the tests on aarch64 failed"
