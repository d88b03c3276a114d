#!/usr/bin/env bash
# pack.sh FOLDER PREFIX LIBFABRIC_FOLDER DESCRIPTION PATH=FILE...
#
# Makes FOLDER hold run.sh and all that it needs. Each FILE goes, stripped, to FOLDER/PATH.
source "$(dirname "$0")/../scripts/common.sh"
top=$(absolute "$(dirname "$0")/..")
folder=$1 symheap=$2 libfabric=$3 description=$4
shift 4

rm -rf "$folder"
install -D -t "$folder" "$top/gpu-check/run.sh"
install -m 644 -t "$folder" "$top/gpu-check/steps.txt" "$top"/LICENSE-*
install -D -t "$folder/bin" "$top/gpu-check/nvshmem.sh"
install -D -m 644 -t "$folder/nvshmem" "$top"/perf-tests/gpu/{*.hpp,nvshmem_bench.cu} \
    "$top/unit-tests/compat/nvshmem/api.cu"

binaries=()
add() {
    [[ ! -e $folder/$1 ]] || return 0
    install -D --strip "$2" "$folder/$1"
    binaries+=("$2")
}
add bin/oshrun "$symheap/bin/oshrun"
add lib/libsymheap.so.0 "$symheap/lib/libsymheap.so.0"
add lib/libfabric.so.1 "$libfabric/lib/libfabric.so.1"
for file; do add "${file%%=*}" "${file#*=}"; done

# Their libraries travel too, but for the driver and glibc, which must be the machine's own.
needed=$(ldd "${binaries[@]}")
while read -r name arrow path; do
    [[ $arrow == '=>' && ! $name =~ ^lib(cuda|c|m|dl|rt|pthread)\.so ]] || continue
    path=${path% (*}
    [[ -e $path ]] || die "gpu-check needs $name, which was not found"
    add "lib/$name" "$path"
done <<<"$needed"
glibc=$(readelf -V "${binaries[@]}" | grep -o 'GLIBC_[0-9.]*[0-9]' | sort -uV | tail -n 1)

cat >"$folder/about.txt" <<END
built from: $(git -C "$top" describe --always --dirty 2>/dev/null || echo "a release")
kernels: $description
needs: Linux on $(uname -m), with glibc ${glibc#GLIBC_} or later
END

bytes=$(du -sb "$folder" | cut -f 1)
((bytes < 50 << 20)) || die "$folder holds $((bytes >> 20)) MiB, but must stay under 50"
say "packed $folder, $((bytes >> 20)) MiB"
