#!/usr/bin/env bash
# check.sh WHEEL [PYTHON [PACKAGE...]]: installs the wheel and those packages in a new environment,
# and uses its commands, its libraries and its libfabric. WHEEL may be the folder that holds it.
# shellcheck disable=SC2016 # the PEs' scripts are for their own shells
set -euo pipefail
here=$(realpath "$(dirname "$0")")
wheel=$(realpath "$(find "$1" -name '*.whl')")
scratch=$(realpath "$(mktemp -d)")
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset LD_LIBRARY_PATH MAKEFLAGS PYTHONPATH SYMHEAP_PROVIDER
export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
set -x

[[ $wheel == *-cp311-abi3-manylinux_2_*_$(uname -m).whl ]]
venv="$scratch/an [odd] place"
"${2:-python3}" -m venv --without-pip "$venv"
pip=("$(command -v python3)" -m pip --quiet --python "$venv/bin/python")
(($# < 3)) || "${pip[@]}" install "${@:3}"
files() { find "$venv" ! -type d | sort; }
files >before
"${pip[@]}" install --no-index "$wheel"
prefix=$("$venv/bin/python" -c 'import symheap; print(symheap.prefix())')

# The package is whole, and has one copy of the library.
(cd "$here/../../../python/symheap" && find . -type f ! -name '*.pyc') |
    while read -r file; do test -f "$prefix/../$file"; done
test "$(find "${prefix%/*}"* -name 'lib*.so*' -size +4M)" = "$prefix/lib/libsymheap.so.0"
grep -q 'BSD license' "$prefix"/../../symheap-*.dist-info/licenses/LICENSE-libfabric

# An environment that is not activated still gives the PEs its Python, but not through a link.
mkdir links
ln -s "$venv/bin/oshrun" links
which=(-np 1 sh -c 'command -v python || true')
test "$("$venv/bin/oshrun" "${which[@]}")" = "$venv/bin/python"
test "$("$venv/bin/python" -m symheap run "${which[@]}")" = "$venv/bin/python"
test "$(links/oshrun "${which[@]}")" != "$venv/bin/python"
cp "$venv/bin/oshrun" copied
status=0 && ./copied 2>output || status=$?
[[ $status == 127 && $(<output) == *"link to the command instead"* ]]
PATH=$venv/bin:$PATH

# A command becomes the real program, and passes on its signals and its variables as they were.
cc -O2 -Wall -Wextra -Werror -c "$here/../../../python/backend/command.c"
test "$(oshrun -np 1 sh -c 'readlink /proc/$PPID/exe')" = "$prefix/bin/oshrun"
status=0 && oshrun -np 2 sh -c 'exit 7' || status=$?
test "$status" = 7
inherited() (
    trap '' XFSZ
    env -i PATH="$PATH" LANG=C SYMHEAP_CC="sh -c 'env; grep SigIgn /proc/self/status'" "$1"
)
inherited oshcc | tee output | diff - <(inherited "$prefix/bin/oshcc")
grep '^SigIgn' output
for wrapper in oshc++ oshfort "$prefix/bin/shmemcc"; do
    test "$("$wrapper" -showme:libdirs)" = "'$prefix/lib'"
done

# However a library is linked, and whenever it is loaded, it is the same PE as Python.
cp "$here"/{extension.c,CMakeLists.txt,pe.py} .
shared=(-shared -fPIC extension.c "-Wl,-z,defs")
oshcc "${shared[@]}" -o by-oshcc.so
flags=$(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs symheap)
eval "cc ${shared[*]} $flags -o by-pc.so"
cmake -B cmake -DCMAKE_PREFIX_PATH="$prefix" --log-level=WARNING
cmake --build cmake
for name in nvshmem_host :libnvshmem_host.so.3 ishmem; do
    tree=$prefix/nvshmem
    [[ $name != ishmem ]] || tree=$prefix/ishmem
    cc "${shared[@]}" -I"$prefix/include" -L"$tree/lib" -l$name -Wl,-rpath,"$tree/lib" \
        -o "by-$name.so"
done
c++ -I"$prefix/nvshmem/include" -x c++ -M -MG - <<<'#include <host/nvshmem_api.h>' >output
grep -q 'include/symheap/.*/types.hpp' output
job=(timeout -k 5 60 oshrun -np 2 python pe.py)
libraries=(./by-*.so cmake/*.so)
"${job[@]}" symheap "${libraries[@]}"
for library in "${libraries[@]}"; do "${job[@]}" "$library" symheap; done

# The site's libfabric comes first.
export SYMHEAP_PES_PER_NODE=1
job+=(symheap ./by-oshcc.so)
site=$(symheap info | sed -n "s/^ *the site's: //p")
[[ $site == /* && $site != "$venv"/* ]]
test "$("${job[@]}" 2>&1)" = "$site"

# The wheel's serves a machine that has none. It warns only if that may cost the job its network.
bundled=$prefix/lib/symheap/libfabric/libfabric.so.1
bare=("$here/hiding.sh" "${site%/*}")
test "$("${bare[@]}" "${job[@]}" 2>output)" = "$bundled"
compgen -G '/sys/class/infiniband/*' || test ! -s output
"${bare[@]}" timeout -k 5 60 symheap info --check >output
grep -F "bundled with symheap: $bundled" output
grep '^passed  fabric (tcp)' output
RDMA=1 "${bare[@]}" "${job[@]}" 2>output
grep 'PE 0: symheap.init: warning: this machine has an RDMA device .* only TCP' output
test "$(RDMA=1 SYMHEAP_PROVIDER=tcp "${bare[@]}" "${job[@]}" 2>&1)" = "$bundled"
mkdir broken
touch broken/libfabric.so.1
test "$(LD_LIBRARY_PATH=$scratch/broken "${job[@]}" 2>output)" = "$bundled"
LD_LIBRARY_PATH=$scratch/broken symheap info >>output
test "$(grep -c "warning: the site's libfabric did not load ($scratch/broken/" output)" = 2
# It needs only glibc, and does not answer to the name by which an MPI asks for its own.
if readelf --dynamic "$bundled" | grep -E 'NEEDED|SONAME' |
    grep -vE '\[(ld-linux|lib(c|dl|pthread|rt|symheap_fabric)\.so)'; then exit 1; fi

"${pip[@]}" uninstall --yes symheap
files | grep -v __pycache__ | diff <(grep -v __pycache__ before) -
test -z "$(find "$venv" -name '*symheap*')"
