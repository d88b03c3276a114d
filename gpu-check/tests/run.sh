#!/usr/bin/env bash
# run.sh FOLDER ARGUMENT...: runs a copy of FOLDER's run.sh as on a bare machine, where the folder
# has moved and PATH has only bash, coreutils and any $TEST_PYTHON. Prints the report, and exits as
# it did.
set -euo pipefail
shopt -s extglob
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
folder="$work/moved folder"
cp -R "$1" "$folder"
mkdir "$work/path"
for tool in bash date dirname env ln mktemp nproc realpath rm sleep timeout uname; do
    ln -s "$(command -v "$tool")" "$work/path"
done
[[ -z ${TEST_PYTHON:-} ]] || ln -s "$TEST_PYTHON" "$work/path/python3"

# The build tree is still in reach here, so ask the loader what it would take from where.
strays=$(LD_LIBRARY_PATH=$folder/lib ldd "$folder"/lib/* "$folder"/bin/!(*.sh) | grep ' => ' |
    grep -vF -e "=> $folder/lib/" -elib{c,m,dl,rt,pthread}.so) || true
[[ -z $strays ]] || { echo "not from the folder: $strays" && exit 99; }

cd "$work"
status=0
PATH=$work/path NVSHMEM_HOME=$work "$folder/run.sh" "${@:2}" >/dev/null || status=$?
cat gpu-check-report.txt 2>/dev/null || true
exit "$status"
