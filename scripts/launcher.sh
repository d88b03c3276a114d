#!/usr/bin/env bash
# launcher.sh slurm|torchrun: runs the launchers' tests whose names match $ONLY, under that launcher.
#
# It runs in namespaces of its own. There it has only loopback and an empty /run, and the kernel
# kills whatever is left when this script ends.
source "$(dirname "$0")/common.sh"

# add_to_path PROGRAM [NAME=VALUE...]: puts a wrapper on PATH that runs the program with those variables.
add_to_path() {
    printf '#!/bin/bash\nexec env %s"$@"\n' "$(printf '%q ' "${@:2}" "$1")" >"/run/bin/${1##*/}"
    chmod +x "/run/bin/${1##*/}"
}

start_slurm() {
    local plugins=("$tool"/usr/lib/*/slurm-wlm)
    export SLURM_CONF=/run/slurm.conf
    for program in bin/srun bin/sinfo sbin/slurmctld-wlm sbin/slurmd-wlm; do
        add_to_path "$tool/usr/$program" "LD_LIBRARY_PATH=${plugins[0]}"
    done
    mkdir /run/state /run/spool
    # Nobody else can reach these daemons, so they need no authentication.
    cat >"$SLURM_CONF" <<END
ClusterName=symheap
SlurmctldHost=localhost(127.0.0.1)
AuthType=auth/none
CredType=cred/none
PluginDir=${plugins[0]}
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool
TmpFS=/run
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
MessageTimeout=60
NodeName=localhost NodeAddr=127.0.0.1 CPUs=128
PartitionName=all Nodes=localhost Default=YES State=UP
END
    slurmctld-wlm -D &>"$work/slurmctld.log" &
    slurmd-wlm -D -d "$tool/usr/sbin/slurmstepd-wlm" &>"$work/slurmd.log" &
    until [[ $(sinfo --noheader --format=%t 2>/dev/null) == idle ]]; do
        ((SECONDS < 120)) || die "Slurm did not start; see $work/slurmctld.log and slurmd.log"
        sleep 0.2
    done
}

if [[ $1 == --inside ]]; then
    name=$2 tool=$3 work=$4
    PATH=/run/bin:$PATH:/usr/sbin:/sbin
    unset "${!SLURM_@}" "${!SRUN_@}"
    mount -t tmpfs launcher /run
    mkdir /run/bin
    hostname localhost
    ip link set lo up
    # The resolver offers IPv4 only if there is an address besides 127.0.0.1.
    ip address add 127.0.0.2/8 dev lo
    if [[ $name == slurm ]]; then start_slurm; else add_to_path "$tool/bin/torchrun"; fi
    ctest --test-dir "$work/unit-tests/launchers" --tests-regex "${ONLY:-.}" --parallel "$(nproc)" \
        --no-tests=error --output-on-failure
    exit
fi

name=$1
scripts/need.sh cmake iproute2 libfabric libpmi2 python3
case $name in
slurm)
    launchers="srun_cray;srun_libpmi2;srun_pmi2;srun_pmix"
    scripts/need.sh mpich openmpi
    ;;
torchrun) launchers=torchrun ;;
*) die "launcher.sh knows no launcher called '$name'; name slurm or torchrun" ;;
esac
tool=$(scripts/toolchain.sh "$name")
work=$build/tests-$name

unset MAKEFLAGS MAKELEVEL
cmake -S . -B "$work" -G "Unix Makefiles" --log-level=WARNING -DSYMHEAP_PREFIX="$prefix" \
    -DSYMHEAP_ONLY_LAUNCHERS="$launchers"
make -C "$work/unit-tests/launchers" --no-print-directory --jobs "$(nproc)"

as_root=()
((EUID == 0)) || as_root=(sudo env "PATH=$PATH" "ONLY=${ONLY:-}")
exec "${as_root[@]}" unshare --net --uts --ipc --pid --mount-proc --kill-child \
    "$0" --inside "$name" "$tool" "$work"
