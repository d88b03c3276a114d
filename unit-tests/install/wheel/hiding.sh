#!/usr/bin/env bash
# hiding.sh FOLDER COMMAND...: runs the command in a mount namespace where FOLDER has no libfabric.
# With RDMA=1, sysfs there lists an RDMA device.
set -euo pipefail
if [[ $1 != --inside ]]; then
    as_root=()
    ((EUID == 0)) || as_root=(--map-root-user)
    exec unshare "${as_root[@]}" --mount "$0" --inside "$@"
fi
folder=$2

mkdir -p all rest
mount --bind "$folder" all
mount -t tmpfs rest rest
find "$PWD/all" -mindepth 1 -maxdepth 1 ! -name 'libfabric*' -exec ln -st rest {} +
mount --bind rest "$folder"
if [[ ${RDMA:-} ]]; then
    mount -t tmpfs classes /sys/class
    mkdir -p /sys/class/infiniband/mlx5_0
fi
exec "${@:3}"
