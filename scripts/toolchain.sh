#!/usr/bin/env bash
# toolchain.sh NAME: prints the folder of a pinned tool, which is fetched into the user's cache on
# first use. The `case` below has the names.
#
# Any target may fetch one, since that needs no root and changes nothing outside the cache. Building
# and installing symheap need none.
source "$(dirname "$0")/common.sh"

from_conda() {
    have micromamba || die "$name comes from conda-forge; put micromamba on PATH"
    micromamba create --quiet --yes --prefix "$dir" --override-channels --channel conda-forge "$@"
}

from_pip() {
    "$(dirname "$0")/need.sh" python3 pip
    PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check --target "$dir" "$@"
}

# Wheels are compiled for one version of Python, so that is part of their folder's name.
python_tag() { python3 -c 'import sys; print(sys.implementation.cache_tag)'; }

# Unpacks one wheel, since `pip install --target` drops the files that a wheel has for lib/.
from_wheel() {
    "$(dirname "$0")/need.sh" python3 pip
    python3 -m pip download --quiet --disable-pip-version-check --no-deps --dest "$dir" "$1"
    python3 -m zipfile --extract "$dir"/*.whl "$dir"
    rm "$dir"/*.whl
}

# A rustup home of its own leaves the user's toolchains as they are.
from_rustup() {
    have rustup || die "$name comes from a nightly Rust; install rustup"
    RUSTUP_HOME=$dir rustup --quiet toolchain install --no-self-update --profile minimal "$@"
}

# Unpacks packages without installing them, so no service starts and no configuration changes.
from_debian() (
    have apt-get || die "$name comes from Debian's packages, and this system has no apt-get"
    mkdir -p "$dir" && cd "$dir"
    apt-get -qq download "$@" || die "cannot download $*; as root, run: apt-get update"
    for package in *.deb; do dpkg-deb --extract "$package" . && rm "$package"; done
)

# The same for arm64, with all that the packages depend on. apt gets a state of its own for that.
from_debian_arm64() (
    have apt-get || die "$name comes from Debian's packages, and this system has no apt-get"
    mkdir -p "$dir"/apt/{lists,archives}/partial && cd "$dir" && touch apt/status
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root
        -o Dir::State="$dir/apt" -o Dir::State::status="$dir/apt/status" -o Dir::Cache="$dir/apt"
        -o Debug::NoLocking=1)
    "${apt[@]}" update || say "apt-get update failed; trying with the lists at hand"
    "${apt[@]}" install --yes --download-only --no-install-recommends "$@"
    for package in apt/archives/*.deb; do dpkg-deb --extract "$package" .; done
    rm -r apt
)

# Builds Debian's kernel for arm64 with the options in a file, which takes some minutes.
build_arm_kernel() (
    "$(dirname "$0")/need.sh" arm-cc bc bison cc flex
    from_debian "linux-source-$1" && cd "$dir" && mkdir source
    tar --extract --file usr/src/linux-source-*.tar.xz --directory source --strip-components 1
    unset MAKEFLAGS MAKELEVEL
    export ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu-
    make -sC source allnoconfig KCONFIG_ALLCONFIG="$2"
    make -sC source --jobs "$(nproc)" Image
    mv source/arch/arm64/boot/Image . && rm -r source usr
)

# The kernel's package is named for its release, so another package says which is current.
from_debian_kernel() {
    local kernel
    kernel=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2 }')
    [[ -n $kernel ]] || die "$name needs Debian's linux-image-amd64; as root, run: apt-get update"
    from_debian "$kernel" busybox-static
    mv "$dir"/boot/vmlinuz-* "$dir/vmlinuz"
}

name=${1:-}
root=.
case $name in
sycl)
    version=2025.3.2 proof=bin/icpx
    fetch=(from_conda "dpcpp_impl_linux-64=$version")
    ;;
cuda)
    version=13.0.88 root=nvidia/cu13 proof=bin/nvcc
    fetch=(from_pip "nvidia-cuda-nvcc==$version" "nvidia-cuda-crt==$version" "nvidia-nvvm==$version"
        nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85)
    ;;
libfabric2)
    version=2.6.0 proof=lib/libfabric.so.1
    fetch=(from_conda "libfabric=$version")
    ;;
psm3)
    # Intel MPI's libfabric. Its licence is proprietary, so it is never part of a package.
    version=2021.14.1
    root=impi_rt-$version.data/data/lib/libfabric proof=prov/libpsm3-fi.so
    fetch=(from_wheel "impi-rt==$version")
    ;;
python3.11 | python3.13)
    version=1 proof=bin/python
    fetch=(from_conda "python=${name#python}")
    ;;
openmpi5)
    version=5.0 proof=bin/oshcc
    fetch=(from_conda "openmpi=$version")
    ;;
numpy1)
    version=1.26.4-$(python_tag) proof=numpy/__init__.py
    fetch=(from_pip --only-binary=:all: numpy==1.26.4 ml_dtypes==0.5.3)
    ;;
numpy2)
    version=2.3.5-$(python_tag) proof=pytest/__init__.py
    fetch=(from_pip --only-binary=:all: numpy==2.3.5 ml_dtypes==0.5.3 pytest==8.4.2)
    ;;
linters)
    ruff=0.17.8 mypy=2.5.0
    version=$ruff-$mypy-$(python_tag) proof=bin/ruff
    fetch=(from_pip "ruff==$ruff" "mypy==$mypy")
    ;;
triton)
    # PyTorch 2.11 has this one. Its interpreter needs NumPy.
    triton=3.6.0 proof=triton/__init__.py
    version=$triton-$(python_tag)
    fetch=(from_pip "triton==$triton" numpy==2.3.5)
    ;;
miri)
    version=nightly-2026-05-20
    root=toolchains/$version-$(uname -m)-unknown-linux-gnu proof=bin/cargo-miri
    fetch=(from_rustup "$version" --component "miri,rust-src")
    ;;
slurm)
    version=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release) proof=usr/sbin/slurmd-wlm
    fetch=(from_debian slurmctld slurmd slurm-client slurm-wlm-basic-plugins)
    ;;
torch)
    version=2.13.0 proof=bin/torchrun
    fetch=(from_conda "pytorch=$version=cpu_generic*" python=3.11 numpy ml_dtypes)
    ;;
torchrun)
    version=2.8.0 proof=bin/torchrun
    fetch=(from_conda "pytorch=$version=cpu_generic*")
    ;;
verbs-kernel)
    version=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release) proof=vmlinuz
    fetch=(from_debian_kernel)
    ;;
arm-rust)
    # The packages depend on a C compiler of conda's, where the system's will do.
    version=1.94.0 proof=lib/rustlib/aarch64-unknown-linux-gnu
    fetch=(from_conda --no-deps "rust=$version" rust-std-{x86_64,aarch64}-unknown-linux-gnu="$version")
    ;;
arm-root)
    version=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release) proof=usr/bin/ctest
    fetch=(from_debian_arm64 bash busybox cmake coreutils dash libfabric1 libstdc++6 python3)
    ;;
arm-kernel)
    options=$(absolute "$(dirname "$0")/arm/kernel.config")
    version=6.1-$(cksum <"$options" | cut -d ' ' -f 1) proof=Image
    fetch=(build_arm_kernel 6.1 "$options")
    ;;
*) die "toolchain.sh knows no tool called '$name'" ;;
esac

dir=${XDG_CACHE_HOME:-$HOME/.cache}/symheap/$name-$version
mkdir -p "$(dirname "$dir")"
exec {lock}>"$dir.lock"
flock "$lock"

# A conda environment cannot be moved, so it is built in place. The file $dir.partial marks a fetch
# that was interrupted.
if [[ -e $dir.partial || ! -e $dir/$root/$proof ]]; then
    say "fetching $name into $dir"
    touch "$dir.partial"
    rm -rf "$dir"
    "${fetch[@]}" >&2
    [[ -e $dir/$root/$proof ]] || die "the packages for $name hold no $proof"
    rm "$dir.partial"
fi
absolute "$dir/$root"
