#!/usr/bin/env bash
# pack.sh FOLDER PREFIX PYTHON_FOLDER LIBFABRIC_FOLDER DESCRIPTION RECIPES PATH=FILE...
#
# Makes FOLDER hold run.sh and all that it needs. Each FILE goes to FOLDER/PATH. RECIPES is the file
# that tells rebuild.sh each program's flags and sources. PYTHON_FOLDER holds the built package, or
# is `none`.
source "$(dirname "$0")/../scripts/common.sh"
top=$(absolute "$(dirname "$0")/..")
folder=$1 symheap=$2 python=$3 libfabric=$4 description=$5 recipes=$6
shift 6

rm -rf "$folder"
install -D -t "$folder" "$top"/gpu-check/{run,rebuild}.sh
install -m 644 -t "$folder" "$top/gpu-check/steps.txt" "$top"/LICENSE-*
install -D -t "$folder/bin" "$top"/gpu-check/{compare,mps,nvcc,nvshmem,python,watch}.sh

cp -R "$symheap/include" "$folder"
install -D -m 644 "$recipes" "$folder/source/programs.txt"
(cd "$top" && find device/kernels examples gpu-check perf-tests unit-tests \
    -regex '.*\.\(h\|hpp\|cpp\|cu\|ptx\)' -exec cp --parents -t "$folder/source" {} +)
# No program here uses Intel SHMEM's names.
rm -r "$folder"/include/symheap/{ishmem,compat/ishmem*.h} "$folder/source/unit-tests/compat/ishmem"

# add PATH FILE [OBJCOPY_OPTION]: copies a binary and the libraries that it needs, except the driver
# and glibc, which must be the GPU machine's own. By default it keeps its symbols and line tables, for
# the stacks of a hang.
binaries=()
add() {
    local path=$folder/$1 name arrow needed
    [[ ! -e $path ]] || return 0
    mkdir -p "${path%/*}"
    objcopy "${3:---compress-debug-sections=zlib}" "$2" "$path"
    chmod 755 "$path"
    binaries+=("$2")
    local libraries=lib
    [[ $1 != nvshmem/* ]] || libraries=nvshmem
    while read -r name arrow needed; do
        [[ $arrow == '=>' && ! $name =~ ^lib(cuda|c|m|dl|rt|pthread)\.so ]] || continue
        needed=${needed% (*}
        [[ -e $needed ]] || die "gpu-check needs $name, which was not found"
        add "$libraries/$name" "$needed" --strip-all
    done < <(ldd "$2")
}
# libfabric comes first, so that the folder gets its libstdc++, which is newer than the system's.
add lib/libfabric.so.1 "$libfabric/lib/libfabric.so.1" --strip-debug
add lib/libsymheap.so.0 "$symheap/lib/libsymheap.so.0"
# `symheap run` is the launcher, since oshrun would be a second copy of its code.
for tool in "$symheap/bin/symheap" "$(command -v eu-stack)"; do
    add "bin/${tool##*/}" "$tool" --strip-all
done
add nvshmem/libucp.so.0 "$(cc -print-file-name=libucp.so.0)" --strip-all
for file; do add "${file%%=*}" "${file#*=}"; done

# The steps that need Python can unpack an archive, which leaves room for the rest.
if [[ $python != none ]]; then
    unpacked=$folder/python
    install -D -t "$unpacked/symheap/prefix/lib" "$symheap/lib/libsymheap_device.bc"
    objcopy --strip-debug {"$python","$unpacked"}/symheap/_native.abi3.so
    binaries+=("$python/symheap/_native.abi3.so")
    copy_sources() { find "$@" -regex '.*\.\(py\|hpp\|cpp\)' -exec cp --parents -t "$unpacked" {} +; }
    (cd "$top/python" && copy_sources symheap _symheap_torch)
    (cd "$top" && copy_sources unit-tests/{python,torch,triton} examples/torch_moe)
    (cd "$unpacked" && python3 -m zipfile --create ../python.zip ./*)
    rm -r "$unpacked"
fi
glibc=$(readelf -V "${binaries[@]}" | grep -o 'GLIBC_[0-9.]*[0-9]' | sort -uV | tail -n 1)

cat >"$folder/about.txt" <<END
built from: $(git -C "$top" describe --always --dirty 2>/dev/null || echo "a release")
kernels: $description
needs: Linux on $(uname -m), with glibc ${glibc#GLIBC_} or later
END
