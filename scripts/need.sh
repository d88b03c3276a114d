#!/usr/bin/env bash
# need.sh NAME...: makes sure that each named system component is there.
#
# If some are missing it fails, and prints the command that installs them. With MAY_INSTALL_PACKAGES
# set, as it is under `make demo` and `make test`, it says what is missing and runs that command.
source "$(dirname "$0")/common.sh"

# Asks the dynamic loader itself, so a vendor's copy on LD_LIBRARY_PATH counts.
loadable() { [[ $(LD_TRACE_LOADED_OBJECTS=1 LD_PRELOAD=$1 /bin/sh 2>/dev/null) == *"$1 => /"* ]]; }

# Prints the Debian packages that supply a component, unless it is already here.
packages_for() {
    case $1 in
    cargo) have cargo || die "cargo is not on PATH; install Rust with rustup" ;;
    arm-cc) have aarch64-linux-gnu-g++ || echo g++-aarch64-linux-gnu ;;
    bc | bison | flex) have "$1" || echo "$1" ;;
    cc) have "${CC:-cc}" || echo gcc libc6-dev ;;
    c++) have c++ || echo g++ ;;
    autoconf | cmake | gfortran | git | mandoc | pkg-config | python3 | shellcheck) have "$1" || echo "$1" ;;
    eu-stack) have eu-stack || echo elfutils ;;
    hipcc) have hipcc || echo hipcc ;;
    hydra) have mpiexec.hydra || echo mpich ;;
    iproute2) PATH+=:/usr/sbin:/sbin have ip || echo iproute2 ;;
    level-zero) cc -E -include level_zero/ze_ddi.h - </dev/null &>/dev/null || echo libze-dev ;;
    libfabric) loadable libfabric.so.1 || echo libfabric1 ;;
    libfabric-headers) cc -E -include rdma/fabric.h - </dev/null &>/dev/null || echo libfabric-dev ;;
    libpmi2) loadable libpmi2.so.0 || echo libpmi2-0 ;;
    man) have mandb || echo man-db ;;
    mpich) pkg-config --exists mpich || echo libmpich-dev pkg-config ;;
    openmpi) { have oshmem_info && pkg-config --exists ompi; } || echo openmpi-bin libopenmpi-dev pkg-config ;;
    pip) python3 -m pip --version &>/dev/null || echo python3-pip ;;
    qemu-arm) { have qemu-aarch64 && have qemu-system-aarch64; } || echo qemu-user qemu-system-arm ;;
    qemu-x86) have qemu-system-x86_64 || echo qemu-system-x86 ;;
    rxe) [[ -e /etc/libibverbs.d/rxe.driver ]] || echo ibverbs-providers ;;
    tsan) [[ -e $(c++ -print-file-name=libtsan.so 2>/dev/null) ]] || echo libtsan2 ;;
    ucx) loadable libucp.so.0 || echo libucx0 ;;
    *) die "need.sh knows no component called '$1'" ;;
    esac
}

missing=()
for name; do
    packages=$(packages_for "$name")
    read -ra packages <<<"$packages"
    missing+=("${packages[@]}")
done
((${#missing[@]})) || exit 0
mapfile -t missing < <(printf '%s\n' "${missing[@]}" | sort -u)

have apt-get || die "install your system's equivalent of these Debian packages: ${missing[*]}"
sudo='' run=run
if ((EUID != 0)); then
    if have sudo; then sudo='sudo '; else run="as root, run"; fi
fi
advice="$run: ${sudo}apt-get update && ${sudo}apt-get install --no-install-recommends ${missing[*]}"
if [[ -z ${MAY_INSTALL_PACKAGES:-} ]] || [[ $EUID != 0 && -z $sudo ]]; then
    die "system packages are missing; $advice"
fi

say "installing these system packages with ${sudo}apt-get: ${missing[*]}"
apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3)
[[ -z $sudo ]] || apt=(sudo "${apt[@]}")
# Both halves of `make test` may get here, and apt-get update fails if another is running.
exec {lock}<"$0"
flock "$lock"
# One unreachable third-party source fails the update, yet leaves Debian's own lists usable.
"${apt[@]}" update >&2 || say "apt-get update failed; trying with the lists at hand"
"${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null || die "apt-get failed; $advice"
