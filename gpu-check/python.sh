#!/usr/bin/env bash
# python.sh python|torch|triton COMMAND...: runs a command among the Python package and its tests.
# Exits with 77 if this machine's python3 lacks what that kind of step needs.
set -euo pipefail
folder=$(realpath "$(dirname "$(realpath "$0")")/..")
work=${GPU_CHECK_WORK:?run this through run.sh}

skip() {
    echo "$1"
    exit 77
}

case $1 in
python) needs=(numpy) ;;
torch) needs=(numpy torch) ;;
triton) needs=(numpy torch triton) ;;
*) echo "usage: python.sh python|torch|triton COMMAND..." && exit 2 ;;
esac
[[ -e $folder/python.zip ]] || skip "this folder was built without the Python package"
python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null ||
    skip "there is no python3 of 3.11 or later on PATH"
for name in "${needs[@]}"; do
    python3 -c "import importlib.util as u; raise SystemExit(not u.find_spec('$name'))" ||
        skip "$(command -v python3) has no $name"
done
# PyTorch takes seconds to load, so only the first step that needs it asks.
if [[ $1 != python && ! -e $work/torch-has-gpu ]]; then
    python3 -c 'import torch; raise SystemExit(not torch.cuda.is_available())' ||
        skip "this PyTorch cannot use the GPU"
    : >"$work/torch-has-gpu"
fi

# A copy that has been unpacked beside the archive is there to be edited.
root=$folder/python
[[ -d $root ]] || root=$work/python
[[ -d $root ]] || python3 -m zipfile --extract "$folder/python.zip" "$root"
ln -sfn "$folder/include" "$root/symheap/prefix/include"
for name in libsymheap.so{,.0}; do
    ln -sf "$folder/lib/libsymheap.so.0" "$root/symheap/prefix/lib/$name"
done

cd "$root"
export LD_LIBRARY_PATH=$folder/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
export TORCH_EXTENSIONS_DIR=$work TRITON_CACHE_DIR=$work/triton
export GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1
unset TRITON_INTERPRET
exec "${@:2}"
