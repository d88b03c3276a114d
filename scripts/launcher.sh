#!/usr/bin/env bash
# launcher.sh slurm|prrte|torchrun: runs the launchers' tests whose names match $ONLY, under that launcher.
#
# It runs in namespaces of its own. There it has no way out and an empty /run, and the kernel
# kills whatever is left when this script ends.
source "$(dirname "$0")/common.sh"

# add_to_path PROGRAM [NAME=VALUE...]: puts a wrapper on PATH that runs the program with those variables.
add_to_path() {
    printf '#!/bin/bash\nexec env %s"$@"\n' "$(printf '%q ' "${@:2}" "$1")" >"/run/bin/${1##*/}"
    chmod +x "/run/bin/${1##*/}"
}

# The network namespaces host0 and host1, on a bridge in this one, which is called localhost.
add_two_hosts() {
    printf '%s\n' '127.0.0.1 localhost' '10.1.0.1 host0' '10.1.0.2 host1' >/run/hosts
    mount --bind /run/hosts /etc/hosts
    ip netns attach localhost $$
    ip link add name switch up type bridge
    ip address add 10.1.0.254/24 dev switch
    for host in 0 1; do
        ip netns add host$host
        ip link add name port$host up master switch type veth peer name eth0 netns host$host
        nsenter --net=/run/netns/host$host ip -batch - <<END
link set lo up
link set eth0 up
address add 10.1.0.$((host + 1))/24 dev eth0
END
    done
}

start_slurm() {
    local plugins=("$tool"/usr/lib/*/slurm-wlm)
    export SLURM_CONF=/run/slurm.conf
    # Started by its file's name, the controller crashes after a step with an arbitrary distribution.
    ln -s "$tool/usr/sbin/slurmctld-wlm" /run/slurmctld
    for program in "$tool"/usr/{bin/salloc,bin/sbatch,bin/srun,bin/sinfo,sbin/slurmd-wlm} /run/slurmctld; do
        add_to_path "$program" "LD_LIBRARY_PATH=${plugins[0]}"
    done
    mkdir /run/state /run/spool-{localhost,host0,host1}
    add_two_hosts
    # Nobody else can reach these daemons, so they need no authentication.
    cat >"$SLURM_CONF" <<END
ClusterName=symheap
SlurmctldHost=localhost(10.1.0.254)
AuthType=auth/none
CredType=cred/none
PluginDir=${plugins[0]}
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool-%n
SlurmdPidFile=/run/slurmd-%n.pid
TmpFS=/run/spool-%n
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
MessageTimeout=60
# While its only node is called localhost, Slurm takes any other name for that one.
NodeName=host[0-1] CPUs=8
PartitionName=two Nodes=host0,host1 State=UP
NodeName=localhost NodeAddr=127.0.0.1 CPUs=128
PartitionName=all Nodes=localhost Default=YES State=UP
END
    slurmctld -D &>"$work/slurmctld.log" &
    for node in localhost host0 host1; do
        # shellcheck disable=SC2016  # The inner shell expands them.
        nsenter "--net=/run/netns/$node" unshare --uts sh -c 'hostname "$0" && exec "$@"' "$node" \
            slurmd-wlm -D -d "$tool/usr/sbin/slurmstepd-wlm" &>"$work/slurmd-$node.log" &
    done
    until [[ $(sinfo --noheader --format=%t 2>/dev/null) == idle ]]; do
        ((SECONDS < 120)) || die "Slurm did not start; see $work/slurmctld.log and slurmd-*.log"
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
    case $name in
    slurm) start_slurm ;;
    prrte) PATH+=:$tool/bin ;;
    torchrun) add_to_path "$tool/bin/torchrun" ;;
    esac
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
prrte | torchrun) launchers=$name ;;
*) die "launcher.sh knows no launcher called '$name'; name slurm, prrte or torchrun" ;;
esac
tool=$(scripts/toolchain.sh "${name/prrte/openmpi5}")
work=$build/tests-$name

unset MAKEFLAGS MAKELEVEL
cmake -S . -B "$work" -G "Unix Makefiles" --log-level=WARNING -DSYMHEAP_PREFIX="$prefix" \
    -DSYMHEAP_ONLY_LAUNCHERS="$launchers"
make -C "$work/unit-tests/launchers" --no-print-directory --jobs "$(nproc)"

as_root=()
((EUID == 0)) || as_root=(sudo env "PATH=$PATH" "ONLY=${ONLY:-}")
exec "${as_root[@]}" unshare --net --uts --ipc --pid --mount-proc --kill-child \
    "$0" --inside "$name" "$tool" "$work"
